//! The numbers in a frame's `code`, and the bits of a pull's `sysFlag`.

/// What a request asks for.
#[expect(missing_docs, reason = "the names say it")]
pub mod request {
    pub const SEND: i32 = 10;
    pub const PULL: i32 = 11;
    pub const QUERY_BY_KEY: i32 = 12;
    pub const QUERY_OFFSET: i32 = 14;
    pub const COMMIT_OFFSET: i32 = 15;
    pub const PUT_TOPIC: i32 = 17;
    pub const ALL_TOPIC_CONFIGS: i32 = 21;
    pub const UPDATE_BROKER_CONFIG: i32 = 25;
    pub const BROKER_CONFIG: i32 = 26;
    pub const BROKER_STATUS: i32 = 28;
    pub const SEARCH_OFFSET: i32 = 29;
    pub const MAX_OFFSET: i32 = 30;
    pub const MIN_OFFSET: i32 = 31;
    pub const EARLIEST_STORE_TIME: i32 = 32;
    pub const VIEW_MESSAGE: i32 = 33;
    pub const HEARTBEAT: i32 = 34;
    pub const UNREGISTER: i32 = 35;
    pub const SEND_BACK: i32 = 36;
    pub const END_TRANSACTION: i32 = 37;
    pub const CONSUMER_LIST: i32 = 38;
    pub const CHECK_TRANSACTION: i32 = 39;
    pub const MEMBERS_CHANGED: i32 = 40;
    pub const LOCK_QUEUES: i32 = 41;
    pub const UNLOCK_QUEUES: i32 = 42;
    pub const DELAY_OFFSETS: i32 = 45;
    pub const CHECK_SUBSCRIPTION: i32 = 46;
    pub const PUT_PLAIN_ACCOUNT: i32 = 50;
    pub const DELETE_PLAIN_ACCOUNT: i32 = 51;
    pub const PLAIN_ACCOUNTS_VERSION: i32 = 52;
    pub const PUT_WHITE_ADDRESSES: i32 = 53;
    pub const PLAIN_ACCOUNTS: i32 = 54;
    pub const TIMER_CHECKPOINT: i32 = 60;
    pub const PUT_KEY_VALUE: i32 = 100;
    pub const KEY_VALUE: i32 = 101;
    pub const DELETE_KEY_VALUE: i32 = 102;
    pub const REGISTER_BROKER: i32 = 103;
    pub const CLUSTER_STATUS: i32 = 9000;
    pub const ADD_NODE: i32 = 9001;
    pub const REMOVE_NODE: i32 = 9002;
    pub const ROUTE: i32 = 105;
    pub const CLUSTER_INFO: i32 = 106;
    pub const PUT_GROUP: i32 = 200;
    pub const ALL_GROUP_CONFIGS: i32 = 201;
    pub const TOPIC_STATS: i32 = 202;
    pub const CONSUMER_CONNECTIONS: i32 = 203;
    pub const PRODUCER_CONNECTIONS: i32 = 204;
    pub const WIPE_WRITE_PERM: i32 = 205;
    pub const TOPIC_LIST: i32 = 206;
    pub const DELETE_GROUP: i32 = 207;
    pub const GROUP_STATS: i32 = 208;
    pub const DELETE_TOPIC: i32 = 215;
    pub const DELETE_ROUTE: i32 = 216;
    /// From the broker, to a member that a reset has not reached.
    pub const RESET_CLIENT: i32 = 220;
    pub const RESET_OFFSETS: i32 = 222;
    pub const TOPIC_READERS: i32 = 300;
    pub const SYSTEM_TOPICS: i32 = 304;
    pub const BROKER_SYSTEM_TOPICS: i32 = 305;
    pub const CONSUMER_STATUS: i32 = 307;
    pub const CONSUME_DIRECTLY: i32 = 309;
    /// A send whose fields have one-letter names.
    pub const SEND_SHORT: i32 = 310;
    pub const TRAFFIC_STATS: i32 = 315;
    pub const ALL_GROUP_STATS: i32 = 317;
    pub const NAME_SERVER_CONFIG: i32 = 319;
    pub const SEND_BATCH: i32 = 320;
    pub const SEND_REPLY: i32 = 324;
    pub const SEND_REPLY_SHORT: i32 = 325;
    pub const PUSH_REPLY: i32 = 326;
    pub const ADD_WRITE_PERM: i32 = 327;
    pub const ALL_PRODUCERS: i32 = 328;
    pub const TOPIC_CONFIG: i32 = 351;
    pub const GROUP_CONFIG: i32 = 352;
    pub const LITE_PULL: i32 = 361;
    pub const RECALL: i32 = 370;
    pub const QUERY_ASSIGNMENT: i32 = 400;
    pub const SET_CONSUME_MODE: i32 = 401;
    pub const CREATE_USER: i32 = 3001;
    pub const UPDATE_USER: i32 = 3002;
    pub const DELETE_USER: i32 = 3003;
    pub const USER: i32 = 3004;
    pub const USERS: i32 = 3005;
    pub const CREATE_ACL: i32 = 3006;
    pub const UPDATE_ACL: i32 = 3007;
    pub const DELETE_ACL: i32 = 3008;
    pub const ACL: i32 = 3009;
    pub const ACLS: i32 = 3010;
    pub const DELETE_TOPICS: i32 = 5002;
    pub const DELETE_GROUPS: i32 = 5003;
    /// Gantry's own. The body is a list of [`UserEdit`](crate::access::UserEdit)s.
    pub const EDIT_USERS: i32 = 9010;
    /// Gantry's own. The reply is a list of [`Account`](crate::access::Account)s.
    pub const ACCOUNTS: i32 = 9011;
    /// Gantry's own: stores records as they are.
    pub const IMPORT: i32 = 9030;
    /// Gantry's own: what the broker tells other name servers.
    pub const REGISTRATION: i32 = 9031;
    /// Gantry's own. The reply is the port of the HTTP API, as text.
    pub const HTTP_PORT: i32 = 9090;
    pub const POP: i32 = 200_050;
    pub const ACK: i32 = 200_051;
    pub const CHANGE_INVISIBLE_TIME: i32 = 200_053;
    pub const BATCH_ACK: i32 = 200_151;
}

/// How a request went.
#[expect(missing_docs, reason = "the names say it")]
pub mod reply {
    pub const SUCCESS: i32 = 0;
    pub const SYSTEM_ERROR: i32 = 1;
    pub const SYSTEM_BUSY: i32 = 2;
    pub const NOT_SUPPORTED: i32 = 3;
    /// A send is stored, but its flush or its copy to a replica has not finished.
    pub const STORED_UNSAFELY: std::ops::RangeInclusive<i32> = 10..=12;
    pub const MESSAGE_ILLEGAL: i32 = 13;
    pub const SERVICE_NOT_AVAILABLE: i32 = 14;
    pub const NO_PERMISSION: i32 = 16;
    pub const TOPIC_NOT_EXIST: i32 = 17;
    pub const PULL_NOT_FOUND: i32 = 19;
    pub const PULL_RETRY_IMMEDIATELY: i32 = 20;
    pub const PULL_OFFSET_MOVED: i32 = 21;
    pub const QUERY_NOT_FOUND: i32 = 22;
    pub const SUBSCRIPTION_PARSE_FAILED: i32 = 23;
    pub const SUBSCRIPTION_NOT_EXIST: i32 = 24;
    pub const SUBSCRIPTION_NOT_LATEST: i32 = 25;
    pub const GROUP_NOT_EXIST: i32 = 26;
    pub const INVALID_PARAMETER: i32 = 29;
    pub const CONSUMER_NOT_ONLINE: i32 = 206;
    pub const NO_MESSAGE: i32 = 208;
    pub const POLLING_TIMEOUT: i32 = 210;
    pub const ILLEGAL_OPERATION: i32 = 604;
    pub const GO_AWAY: i32 = 1500;
}

/// The bits of a pull request's `sysFlag`.
pub mod pull_flag {
    /// `commitOffset` is to be stored.
    pub const COMMIT: i32 = 1;
    /// The pull may wait for a message.
    pub const HOLD: i32 = 2;
    /// The request carries its own subscription.
    pub const SUBSCRIPTION: i32 = 4;
}

/// The bits of a topic's `perm`.
pub mod perm {
    /// New topics may be made from this one.
    pub const INHERIT: u8 = 1;
    /// Producers may send.
    pub const WRITE: u8 = 2;
    /// Consumers may pull.
    pub const READ: u8 = 4;
}
