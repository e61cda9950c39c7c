//! A request's proof of who sent it: the two signature schemes, and a plain secret.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::BytesMut;
use hmac::{Hmac, KeyInit, Mac};
use smallvec::SmallVec;
use subtle::ConstantTimeEq;

use super::Secret;
use crate::wire::{Frame, FrameWriter, Language, Text, hex_pair};

type Signer = Hmac<sha1::Sha1>;

const ACCESS_KEY: &str = "AccessKey";
const SIGNATURE: &str = "Signature";

/// Release 4.9.3, the last whose Java client leaves `_UNIQUE_KEY_QUERY` unsigned.
const UNSIGNED_QUERY_VERSION: i32 = 399;

/// What a request says of its sender.
pub(crate) enum Claim<'a> {
    None,
    Secret { user: &'a str, secret: &'a str },
    Remoting { user: std::borrow::Cow<'a, str>, frame: &'a Frame<'a> },
    Grpc { user: &'a str, signature: &'a str, date_time: &'a [u8] },
}

impl<'a> Claim<'a> {
    pub(crate) fn remoting(frame: &'a Frame<'a>) -> Self {
        frame.text(ACCESS_KEY).map_or(Self::None, |user| Self::Remoting { user, frame })
    }

    /// From the headers `authorization` and `x-mq-date-time`.
    pub(crate) fn grpc(authorization: Option<&'a [u8]>, date_time: Option<&'a [u8]>) -> Self {
        let header = authorization.and_then(|header| str::from_utf8(header).ok());
        let part = |key: &str| {
            let mut parts = header?.split([' ', ',']);
            parts.find_map(|part| part.strip_prefix(key))
        };
        let Some(credential) = part("Credential=") else { return Self::None };
        Self::Grpc {
            // Go appends a region and a service.
            user: credential.split('/').next().unwrap_or_default(),
            signature: part("Signature=").unwrap_or_default(),
            date_time: date_time.unwrap_or_default(),
        }
    }

    /// C++ and Python clients that have no credentials send an empty name.
    pub(super) fn user(&self) -> Option<&str> {
        let user = match self {
            Self::None => "",
            Self::Secret { user, .. } | Self::Grpc { user, .. } => user,
            Self::Remoting { user, .. } => user,
        };
        Some(user).filter(|user| !user.is_empty())
    }

    /// Takes as long whether or not there is a secret, and wherever the proof goes wrong.
    pub(super) fn is_proven_by(&self, secret: Option<&Secret>) -> bool {
        let signer = signer(secret.map_or("", Secret::expose));
        let is_proven = match self {
            Self::None => false,
            // Comparing digests hides the secret's length too.
            Self::Secret { secret: given, .. } => {
                let digest = |text: &str| self::signer("").chain_update(text).finalize();
                digest(given) == digest(secret.map_or("", Secret::expose))
            }
            Self::Remoting { frame, .. } => {
                let (signature, mut given) = (frame.text(SIGNATURE).unwrap_or_default(), [0; 21]);
                let len = BASE64_STANDARD.decode_slice(&*signature, &mut given).unwrap_or(0);
                sign_frame(signer, frame, None).verify_slice(&given[..len]).is_ok()
            }
            Self::Grpc { signature, date_time, .. } => {
                let expected = sign_time(signer, date_time);
                // Any other text could be what a remoting request's signature was made over.
                let is_time = |byte: &u8| byte.is_ascii_digit() || b"TZ:.+- ".contains(byte);
                bool::from(expected.as_bytes().ct_eq(signature.to_ascii_uppercase().as_bytes()))
                    && (8..=40).contains(&date_time.len())
                    && date_time.iter().all(is_time)
            }
        };
        is_proven && secret.is_some()
    }
}

/// What a client signs its requests with.
#[derive(Debug, Clone)]
pub struct Credentials {
    /// The user's name, which RocketMQ calls the access key.
    pub user: String,
    /// The user's secret key.
    pub secret: Secret,
}

impl Credentials {
    /// Appends whole remoting frames to `out`, each signed as Java clients do.
    ///
    /// # Panics
    /// If `frames` are not whole frames.
    pub fn sign(&self, mut frames: &[u8], out: &mut BytesMut) {
        while let Some(len) = crate::wire::frame_len(frames).expect("they are whole frames") {
            let frame = Frame::parse(&frames[..len]).expect("they are whole frames");
            frames = &frames[len..];
            let signer = sign_frame(signer(self.secret.expose()), &frame, Some(&self.user));
            let remark = frame.remark.map(Text::to_str).unwrap_or_default();
            FrameWriter::with_remark(out, frame.head, &remark)
                .fields_of(&frame)
                .text(ACCESS_KEY, &self.user)
                .text(SIGNATURE, BASE64_STANDARD.encode(signer.finalize().into_bytes()))
                .end_with(frame.body);
        }
    }

    /// The `authorization` header of a gRPC call whose `x-mq-date-time` is `date_time`.
    pub fn authorization(&self, date_time: &str) -> String {
        let signature = sign_time(signer(self.secret.expose()), date_time.as_bytes());
        format!(
            "MQv2-HMAC-SHA1 Credential={}, SignedHeaders=x-mq-date-time, Signature={signature}",
            self.user
        )
    }
}

fn sign_time(signer: Signer, date_time: &[u8]) -> String {
    let digest = signer.chain_update(date_time).finalize().into_bytes();
    digest.into_iter().flat_map(hex_pair).map(char::from).collect()
}

fn signer(secret: &str) -> Signer {
    Signer::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length")
}

/// Feeds the fields' values in the order of their keys, and then the body. `user` is for a frame
/// that does not name one yet.
fn sign_frame(mut signer: Signer, frame: &Frame, user: Option<&str>) -> Signer {
    let head = frame.head;
    let is_signed = |key: &[u8]| match key {
        // Java 5 adds the zone after it has signed.
        b"Signature" | b"__ZONE_NAME" | b"__ZONE_MODE" => false,
        b"SecurityToken" => head.language != Language::Go,
        b"_UNIQUE_KEY_QUERY" => {
            head.language != Language::Java || head.version > UNSIGNED_QUERY_VERSION
        }
        _ => true,
    };
    let user = user.map(|user| (ACCESS_KEY.as_bytes(), Text::plain(user)));
    let mut fields: SmallVec<_, 24> =
        frame.fields().filter(|(key, _)| is_signed(key)).chain(user).collect();
    fields.sort_by_key(|(key, _)| *key);
    let mut values = Vec::with_capacity(fields.iter().map(|(_, value)| value.max_len()).sum());
    fields.iter().for_each(|(_, value)| value.append_to(&mut values));
    signer.update(&values);
    signer.chain_update(frame.body)
}
