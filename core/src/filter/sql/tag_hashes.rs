//! Which tags an expression can match, so that the index rules the other messages out unread.
//!
//! Hashes collide, so a hash can prove that a tag is not `a`, but never that it is. That leaves
//! `TAGS <> 'a'` with nothing to rule out.

use std::collections::BTreeSet;

use super::Node;
use crate::Set;
use crate::filter::{NO_TAG, tag_hash};
use crate::wire::properties::TAGS;

/// The sorted hashes of all tags for which `root` can be true. `None` if any tag might do.
pub(super) fn that_can_match(root: &Node, names: &Set<Box<[u8]>>) -> Option<Box<[u32]>> {
    let tags = names.get_index_of(TAGS.as_bytes())?;
    Some(that_allow(root, true, tags)?.into_iter().collect())
}

/// The hashes with which `node` can come out as `outcome`, where `tags` is the place of `TAGS`.
fn that_allow(node: &Node, outcome: bool, tags: usize) -> Option<BTreeSet<u32>> {
    match node {
        Node::Boolean(truth) if *truth != outcome => Some(BTreeSet::new()),
        Node::Not(inner) => that_allow(inner, !outcome, tags),
        Node::Chain(junction, links) => {
            let each = links.iter().map(|link| that_allow(link, outcome, tags));
            if outcome == junction.decisive() {
                // Any one link can bring it about.
                Some(each.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
            } else {
                each.flatten().reduce(|so_far, next| &so_far & &next)
            }
        }
        Node::In(place, texts) if outcome && *place == tags => {
            Some(texts.iter().map(|text| tag_hash(text)).collect())
        }
        Node::Equal(sides) if outcome => match &**sides {
            [Node::Property(place), other] | [other, Node::Property(place)] if *place == tags => {
                match other {
                    Node::Text(text) => Some([tag_hash(text)].into()),
                    Node::Null => Some([NO_TAG].into()),
                    _ => None,
                }
            }
            _ => None,
        },
        _ => None,
    }
}
