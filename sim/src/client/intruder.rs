//! Signatures that must get a tool's requests refused.

use bytes::BytesMut;
use gantry_core::access::{ADMINISTRATOR, Access, Credentials, Intent, Rule, UserEdit};
use gantry_core::wire::body::to_json;
use gantry_core::wire::code::request;
use gantry_core::wire::{FrameWriter, Head};

use crate::random::{Draw, Random};

const USER: &str = "intruder";
const SECRET: &str = "the intruder's";
const ADMIN_SECRET: &str = "the administrator's";

/// The other clients sign nothing, and so stay as free as in any other run.
pub(crate) fn access() -> Access {
    Access { admin_secret: Some(ADMIN_SECRET.into()), allow_anonymous: true }
}

/// Signs `requests` as someone who may do none of them. Now and then the administrator first
/// stores the intruder's user, so that it is also tried before, during and after that change.
pub(super) fn sign(requests: &[u8], opaque: &mut i32, random: &mut Random) -> BytesMut {
    let credentials =
        |(user, secret): (&str, &str)| Credentials { user: user.into(), secret: secret.into() };
    let mut signed = BytesMut::new();
    if random.one_in(8) {
        *opaque += 1;
        let mut edit = BytesMut::new();
        FrameWriter::new(&mut edit, Head::request(request::EDIT_USERS, *opaque))
            .end_with(&to_json(&[user(!random.one_in(4))]));
        credentials((ADMINISTRATOR, ADMIN_SECRET)).sign(&edit, &mut signed);
    }
    let disguises = [(USER, SECRET), (USER, SECRET), (ADMINISTRATOR, SECRET), ("nobody", "")];
    credentials(random.pick(&disguises)).sign(requests, &mut signed);
    signed
}

/// It may join any group, and use no topic that a run has.
fn user(is_enabled: bool) -> UserEdit {
    let allow = |(actions, pattern): (&str, &str)| Rule {
        pattern: pattern.parse().expect("it is well formed"),
        actions: actions.parse().expect("they are well formed"),
        denies: false,
        sources: Vec::new(),
    };
    UserEdit {
        secret: Some(SECRET.into()),
        is_enabled: Some(is_enabled),
        add: [("Sub", "Group:*"), ("All", "Topic:intruder|*")].map(allow).into(),
        ..UserEdit::new(Intent::Put, USER)
    }
}
