//! Every request that is served: its port, its codes, its handler, and what its sender needs.
//! A row is the only way to a handler, and there is no row without needs.

use super::access::Need::{Administrator, Anyone, Check, Cluster, Each, Group, Topic, User};
use super::access::{self, named};
use super::exchange::{Exchange, Handled};
use crate::Service;
use crate::access::Action::{Create, Delete, Get, List, Pub, Sub, Update};
use crate::operation::Refusal;
use crate::wire::code::request;

macro_rules! requests {
    ($($service:ident, $($code:ident)|+ => $handler:ident, $needs:expr;)+) => {
        impl Exchange<'_> {
            #[inline]
            pub(super) fn dispatch(&mut self) -> Handled {
                match (self.connection.service, self.frame.head.code) {
                    $($((Service::$service, request::$code) => {
                        self.admit(stringify!($code), const { &$needs })?;
                        self.$handler()
                    })+)+
                    (service, code) => Err(unsupported(service, code).into()),
                }
            }
        }
    };
}

requests! {
    Broker, SEND | SEND_SHORT | SEND_BATCH => send, [Check(access::may_send)];
    Broker, SEND_REPLY | SEND_REPLY_SHORT => send_reply, [Check(access::may_send)];
    Broker, RECALL => recall, [Topic(Pub, "topic")];

    Broker, PULL | LITE_PULL => pull, [Topic(Sub, "topic"), Group(Sub, "consumerGroup")];
    Broker, POP => pop, [Topic(Sub, "topic"), Group(Sub, "consumerGroup")];
    Broker, ACK => ack, [Each(Sub, named::in_handle)];
    Broker, BATCH_ACK => ack_batch, [Each(Sub, named::in_acks)];
    Broker, CHANGE_INVISIBLE_TIME => change_invisible_time, [Each(Sub, named::in_handle)];
    Broker, QUERY_ASSIGNMENT => query_assignment, [Each(Sub, named::in_assignment)];
    Broker, HEARTBEAT => heartbeat, [Each(Sub, named::in_heartbeat)];
    Broker, LOCK_QUEUES | UNLOCK_QUEUES => lock_or_unlock, [Each(Sub, named::in_locks)];
    Broker, COMMIT_OFFSET => commit_offset, [Topic(Sub, "topic"), Group(Sub, "consumerGroup")];
    Broker, QUERY_OFFSET => query_offset, [Topic(Get, "topic"), Group(Get, "consumerGroup")];
    Broker, SEARCH_OFFSET | MAX_OFFSET | MIN_OFFSET | EARLIEST_STORE_TIME => inspect_queue, [Topic(Get, "topic")];
    Broker, CONSUMER_LIST => list_consumers, [Group(Get, "consumerGroup")];
    Broker, QUERY_BY_KEY => query_by_key, [Topic(Sub, "topic")];
    // These two touch nothing but their own connection.
    Broker, UNREGISTER => unregister, [User];
    Broker, CHECK_SUBSCRIPTION => check_subscription, [User];

    // Only the shard knows which topic a locator is in, so the principal goes there too.
    Broker, VIEW_MESSAGE => view_message, [User];
    Broker, END_TRANSACTION => end_transaction, [User];
    Broker, SEND_BACK => send_back, [Group(Sub, "group")];

    Broker, PUT_TOPIC => put_topic, [Topic(Create, "topic")];
    Broker, TOPIC_CONFIG => show_topic, [Topic(Get, "topic")];
    Broker, ALL_TOPIC_CONFIGS => show_topics, [Cluster(List)];
    Broker, DELETE_TOPIC => delete_topics, [Topic(Delete, "topic")];
    Broker, DELETE_TOPICS => delete_topics, [Each(Delete, named::in_deletion)];
    Broker, PUT_GROUP => put_group, [Each(Create, named::in_group_config)];
    Broker, GROUP_CONFIG => show_group, [Group(Get, "group")];
    Broker, ALL_GROUP_CONFIGS => show_groups, [Cluster(List)];
    Broker, DELETE_GROUP => delete_groups, [Group(Delete, "groupName")];
    Broker, DELETE_GROUPS => delete_groups, [Each(Delete, named::in_deletion)];
    Broker, SET_CONSUME_MODE => set_consume_mode, [Each(Update, named::in_consume_mode)];
    Broker, CONSUMER_CONNECTIONS => describe_group, [Group(Get, "consumerGroup")];

    Broker, TOPIC_STATS => topic_stats, [Topic(Get, "topic")];
    Broker, TOPIC_READERS => topic_readers, [Topic(Get, "topic")];
    Broker, GROUP_STATS => group_stats, [Group(Get, "consumerGroup")];
    Broker, CONSUMER_STATUS => consumer_status, [Group(Get, "consumerGroup")];
    Broker, ALL_GROUP_STATS => all_group_stats, [Cluster(List)];
    Broker, TRAFFIC_STATS => traffic_stats, [Cluster(List)];
    Broker, PRODUCER_CONNECTIONS | ALL_PRODUCERS => list_producers, [Cluster(List)];
    Broker, BROKER_STATUS => broker_status, [Cluster(Get)];
    Broker, BROKER_CONFIG => show_broker_config, [Cluster(Get)];
    Broker, BROKER_SYSTEM_TOPICS => list_system_topics, [User];
    Broker, RESET_OFFSETS => reset_offsets, [Topic(Get, "topic"), Group(Update, "group")];
    Broker, UPDATE_BROKER_CONFIG => update_broker_config, [Cluster(Update)];
    // It hands any stored message to a member.
    Broker, CONSUME_DIRECTLY => consume_directly, [Administrator, Group(Update, "consumerGroup")];
    Broker, IMPORT => import, [Administrator];

    Broker, EDIT_USERS => edit_users, [Administrator];
    Broker, ACCOUNTS => show_accounts, [Administrator];
    Broker, PUT_PLAIN_ACCOUNT => put_plain_account, [Administrator];
    Broker, DELETE_PLAIN_ACCOUNT => delete_plain_account, [Administrator];
    Broker, PLAIN_ACCOUNTS => show_plain_accounts, [Administrator];
    Broker, PLAIN_ACCOUNTS_VERSION => show_accounts_version, [Administrator];
    Broker, PUT_WHITE_ADDRESSES => put_white_addresses, [Administrator];
    Broker, CREATE_USER | UPDATE_USER => put_user, [Administrator];
    Broker, DELETE_USER => delete_user, [Administrator];
    Broker, USER | USERS => show_users, [Administrator];
    Broker, CREATE_ACL | UPDATE_ACL => put_acl, [Administrator];
    Broker, DELETE_ACL => delete_acl, [Administrator];
    Broker, ACL | ACLS => show_acls, [Administrator];

    // RocketMQ's name server checks nothing, so not every client signs this.
    NameServer, ROUTE => route, [Anyone];
    // Served only if the broker tells it to such a name server anyway.
    NameServer, REGISTRATION => registration, [Anyone];
    NameServer, HTTP_PORT => http_port, [Anyone];
    NameServer, CLUSTER_INFO => cluster_info, [User];
    NameServer, CLUSTER_STATUS => cluster_status, [Cluster(Get)];
    NameServer, ADD_NODE | REMOVE_NODE => edit_cluster, [Administrator];
    NameServer, TOPIC_LIST => list_topics, [Cluster(List)];
    NameServer, DELETE_ROUTE => delete_route, [Topic(Delete, "topic")];
    NameServer, SYSTEM_TOPICS => list_system_topics, [User];
    NameServer, NAME_SERVER_CONFIG => show_name_server_config, [Cluster(Get)];
    NameServer, WIPE_WRITE_PERM | ADD_WRITE_PERM => drain_broker, [Cluster(Update)];
    // Tools keep a topic's order setting under its name.
    NameServer, KEY_VALUE => key_value, [Topic(Get, "key")];
    NameServer, PUT_KEY_VALUE => key_value, [Topic(Create, "key")];
    NameServer, DELETE_KEY_VALUE => key_value, [Topic(Delete, "key")];
}

fn unsupported(service: Service, code: i32) -> Refusal {
    let port = if service == Service::Broker { "broker" } else { "name server" };
    Refusal::Unsupported(format!("the {port} does not support request code {code}"))
}
