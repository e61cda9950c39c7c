//! The messages of `apache.rocketmq.v2`, with the fields that Gantry reads or writes.
//!
//! A `oneof` is written as optional fields and a map as a list of pairs, which are the same bytes.
//! The first field of every reply is its status, so [`StatusReply`] is a valid reply to any call.

#![expect(missing_docs, reason = "the names are the protocol's own")]

use bytes::Bytes;

/// Each line is a field's number, name, type and encoding.
macro_rules! messages {
    ($($name:ident { $($tag:tt $field:ident: $type:ty [$($kind:tt)*],)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[prost($($kind)*, tag = $tag)] pub $field: $type,)*
        }
    )*};
}

messages! {
    Status {
        1 code: i32 [int32],
        2 message: String [string],
    }
    StatusReply {
        1 status: Status [message, required],
    }
    Resource {
        1 namespace: String [string],
        2 name: String [string],
    }
    Time {
        1 seconds: i64 [int64],
        2 nanos: i32 [int32],
    }
    Address {
        1 host: String [string],
        2 port: i32 [int32],
    }
    Endpoints {
        1 scheme: i32 [int32],
        2 addresses: Vec<Address> [message, repeated],
    }
    Broker {
        1 name: String [string],
        3 endpoints: Endpoints [message, required],
    }
    MessageQueue {
        1 topic: Resource [message, required],
        2 id: i32 [int32],
        3 permission: i32 [int32],
        4 broker: Broker [message, required],
        5 accept_message_types: Vec<i32> [int32, repeated],
    }
    Assignment {
        1 message_queue: MessageQueue [message, required],
    }
    FilterExpression {
        1 kind: i32 [int32],
        2 expression: String [string],
    }
    Property {
        1 key: String [string],
        2 value: String [string],
    }
    Digest {
        1 kind: i32 [int32],
        2 checksum: String [string],
    }
    DeadLetterOrigin {
        1 topic: String [string],
        2 message_id: String [string],
    }
    SystemProperties {
        1 tag: Option<String> [string, optional],
        2 keys: Vec<String> [string, repeated],
        3 message_id: String [string],
        4 body_digest: Option<Digest> [message, optional],
        5 body_encoding: i32 [int32],
        6 message_type: i32 [int32],
        7 born_timestamp: Option<Time> [message, optional],
        8 born_host: String [string],
        9 store_timestamp: Option<Time> [message, optional],
        10 store_host: String [string],
        11 delivery_timestamp: Option<Time> [message, optional],
        12 receipt_handle: Option<String> [string, optional],
        13 queue_id: i32 [int32],
        14 queue_offset: Option<i64> [int64, optional],
        15 invisible_duration: Option<Time> [message, optional],
        16 delivery_attempt: Option<i32> [int32, optional],
        17 message_group: Option<String> [string, optional],
        18 trace_context: Option<String> [string, optional],
        19 orphaned_transaction_recovery_duration: Option<Time> [message, optional],
        20 dead_letter_queue: Option<DeadLetterOrigin> [message, optional],
        21 lite_topic: Option<String> [string, optional],
        22 priority: Option<i32> [int32, optional],
    }
    Message {
        1 topic: Resource [message, required],
        2 user_properties: Vec<Property> [message, repeated],
        3 system_properties: SystemProperties [message, required],
        4 body: Bytes [bytes = "bytes"],
    }

    QueryRouteRequest {
        1 topic: Resource [message, required],
        2 endpoints: Endpoints [message, required],
    }
    QueryRouteReply {
        1 status: Status [message, required],
        2 message_queues: Vec<MessageQueue> [message, repeated],
    }
    QueryAssignmentRequest {
        1 topic: Resource [message, required],
        2 group: Resource [message, required],
        3 endpoints: Endpoints [message, required],
    }
    QueryAssignmentReply {
        1 status: Status [message, required],
        2 assignments: Vec<Assignment> [message, repeated],
    }
    HeartbeatRequest {
        1 group: Resource [message, required],
        2 client_type: i32 [int32],
    }
    TerminationRequest {
        1 group: Resource [message, required],
    }
    SendRequest {
        1 messages: Vec<Message> [message, repeated],
    }
    SendResult {
        1 status: Status [message, required],
        2 message_id: String [string],
        3 transaction_id: String [string],
        4 offset: i64 [int64],
        5 recall_handle: String [string],
    }
    SendReply {
        1 status: Status [message, required],
        2 entries: Vec<SendResult> [message, repeated],
    }
    ReceiveRequest {
        1 group: Resource [message, required],
        2 message_queue: MessageQueue [message, required],
        3 filter_expression: FilterExpression [message, required],
        4 batch_size: i32 [int32],
        5 invisible_duration: Option<Time> [message, optional],
        6 auto_renew: bool [bool],
        7 long_polling_timeout: Option<Time> [message, optional],
        8 attempt_id: String [string],
    }
    ReceiveReply {
        1 status: Option<Status> [message, optional],
        2 message: Option<Message> [message, optional],
        3 delivery_timestamp: Option<Time> [message, optional],
    }
    AckEntry {
        1 message_id: String [string],
        2 receipt_handle: String [string],
    }
    AckRequest {
        1 group: Resource [message, required],
        2 topic: Resource [message, required],
        3 entries: Vec<AckEntry> [message, repeated],
    }
    AckResult {
        1 message_id: String [string],
        2 receipt_handle: String [string],
        3 status: Status [message, required],
    }
    AckReply {
        1 status: Status [message, required],
        2 entries: Vec<AckResult> [message, repeated],
    }
    ChangeInvisibleRequest {
        1 group: Resource [message, required],
        2 topic: Resource [message, required],
        3 receipt_handle: String [string],
        4 invisible_duration: Time [message, required],
        7 suspend: bool [bool],
    }
    ChangeInvisibleReply {
        1 status: Status [message, required],
        2 receipt_handle: String [string],
    }
    ForwardRequest {
        1 group: Resource [message, required],
        2 topic: Resource [message, required],
        3 receipt_handle: String [string],
    }
    EndTransactionRequest {
        1 topic: Resource [message, required],
        3 transaction_id: String [string],
        4 resolution: i32 [int32],
    }
    RecallRequest {
        1 topic: Resource [message, required],
        2 recall_handle: String [string],
    }
    RecallReply {
        1 status: Status [message, required],
        2 message_id: String [string],
    }
    OffsetOption {
        1 policy: Option<i32> [int32, optional],
        2 offset: Option<i64> [int64, optional],
        3 tail_n: Option<i64> [int64, optional],
        4 timestamp: Option<i64> [int64, optional],
    }
    LiteSubscriptionRequest {
        1 action: i32 [int32],
        2 topic: Resource [message, required],
        3 group: Resource [message, required],
        4 lite_topics: Vec<String> [string, repeated],
        6 offset_option: Option<OffsetOption> [message, optional],
    }

    ExponentialBackoff {
        1 initial: Time [message, required],
        2 max: Time [message, required],
        3 multiplier: f32 [float],
    }
    CustomizedBackoff {
        1 next: Vec<Time> [message, repeated],
    }
    RetryPolicy {
        1 max_attempts: i32 [int32],
        2 exponential_backoff: Option<ExponentialBackoff> [message, optional],
        3 customized_backoff: Option<CustomizedBackoff> [message, optional],
    }
    Publishing {
        1 topics: Vec<Resource> [message, repeated],
        2 max_body_size: i32 [int32],
        3 validate_message_type: bool [bool],
    }
    SubscriptionEntry {
        1 topic: Resource [message, required],
        2 expression: FilterExpression [message, required],
    }
    Subscription {
        1 group: Resource [message, required],
        2 subscriptions: Vec<SubscriptionEntry> [message, repeated],
        3 fifo: Option<bool> [bool, optional],
        4 receive_batch_size: Option<i32> [int32, optional],
        5 long_polling_timeout: Option<Time> [message, optional],
        6 lite_subscription_quota: Option<i32> [int32, optional],
        7 max_lite_topic_size: Option<i32> [int32, optional],
    }
    Metric {
        1 on: bool [bool],
    }
    Settings {
        1 client_type: Option<i32> [int32, optional],
        2 access_point: Option<Endpoints> [message, optional],
        3 backoff_policy: Option<RetryPolicy> [message, optional],
        4 request_timeout: Option<Time> [message, optional],
        5 publishing: Option<Publishing> [message, optional],
        6 subscription: Option<Subscription> [message, optional],
        8 metric: Option<Metric> [message, optional],
    }
    TransactionCheck {
        1 message: Message [message, required],
        2 transaction_id: String [string],
    }
    TelemetryCommand {
        1 status: Option<Status> [message, optional],
        2 settings: Option<Settings> [message, optional],
        5 recover_orphaned_transaction: Option<TransactionCheck> [message, optional],
    }
}

/// The calls that are served, by the last part of their path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumIter, strum::EnumString)]
pub enum Rpc {
    QueryRoute,
    QueryAssignment,
    Heartbeat,
    NotifyClientTermination,
    SendMessage,
    ReceiveMessage,
    AckMessage,
    ChangeInvisibleDuration,
    ForwardMessageToDeadLetterQueue,
    EndTransaction,
    RecallMessage,
    SyncLiteSubscription,
    Telemetry,
}

impl Rpc {
    /// What stands before a call's name in its path.
    pub const SERVICE: &str = "/apache.rocketmq.v2.MessagingService/";
}

/// As a topic's attribute `message.type` spells it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "UPPERCASE", ascii_case_insensitive)]
pub enum MessageType {
    Normal = 1,
    Fifo,
    Delay,
    Transaction,
    Lite,
    Priority,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub enum ClientType {
    Producer = 1,
    PushConsumer,
    SimpleConsumer,
    PullConsumer,
    LitePushConsumer,
    LiteSimpleConsumer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub enum LiteAction {
    Add,
    Remove,
    Replace,
    Clear,
}

pub const SCHEME_IPV4: i32 = 1;
pub const SCHEME_IPV6: i32 = 2;
pub const FILTER_SQL: i32 = 2;
pub const DIGEST_CRC32: i32 = 1;
pub const DIGEST_MD5: i32 = 2;
pub const ENCODING_IDENTITY: i32 = 1;
pub const ENCODING_GZIP: i32 = 2;
pub const COMMIT: i32 = 1;
pub const ROLLBACK: i32 = 2;

/// The codes of a [`Status`].
pub mod code {
    pub const OK: i32 = 20000;
    pub const MULTIPLE_RESULTS: i32 = 30000;
    pub const BAD_REQUEST: i32 = 40000;
    pub const ILLEGAL_ACCESS_POINT: i32 = 40001;
    pub const ILLEGAL_TOPIC: i32 = 40002;
    pub const ILLEGAL_CONSUMER_GROUP: i32 = 40003;
    pub const ILLEGAL_MESSAGE_TAG: i32 = 40004;
    pub const ILLEGAL_MESSAGE_KEY: i32 = 40005;
    pub const ILLEGAL_MESSAGE_GROUP: i32 = 40006;
    pub const ILLEGAL_MESSAGE_PROPERTY_KEY: i32 = 40007;
    pub const INVALID_TRANSACTION_ID: i32 = 40008;
    pub const ILLEGAL_MESSAGE_ID: i32 = 40009;
    pub const ILLEGAL_FILTER_EXPRESSION: i32 = 40010;
    pub const ILLEGAL_INVISIBLE_TIME: i32 = 40011;
    pub const ILLEGAL_DELIVERY_TIME: i32 = 40012;
    pub const INVALID_RECEIPT_HANDLE: i32 = 40013;
    pub const MESSAGE_PROPERTY_CONFLICT_WITH_TYPE: i32 = 40014;
    pub const UNRECOGNIZED_CLIENT_TYPE: i32 = 40015;
    pub const MESSAGE_CORRUPTED: i32 = 40016;
    pub const CLIENT_ID_REQUIRED: i32 = 40017;
    pub const ILLEGAL_LITE_TOPIC: i32 = 40020;
    pub const UNAUTHORIZED: i32 = 40100;
    pub const FORBIDDEN: i32 = 40300;
    pub const MESSAGE_NOT_FOUND: i32 = 40401;
    pub const TOPIC_NOT_FOUND: i32 = 40402;
    pub const CONSUMER_GROUP_NOT_FOUND: i32 = 40403;
    pub const PAYLOAD_TOO_LARGE: i32 = 41300;
    pub const MESSAGE_BODY_TOO_LARGE: i32 = 41301;
    pub const MESSAGE_BODY_EMPTY: i32 = 41302;
    pub const TOO_MANY_REQUESTS: i32 = 42900;
    pub const LITE_SUBSCRIPTION_QUOTA_EXCEEDED: i32 = 42902;
    pub const MESSAGE_PROPERTIES_TOO_LARGE: i32 = 43101;
    pub const INTERNAL_SERVER_ERROR: i32 = 50001;
    pub const NOT_IMPLEMENTED: i32 = 50100;
}
