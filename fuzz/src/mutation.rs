//! Changes that mostly keep an input well-formed, which changes of single bytes seldom do.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

/// Around each limit of a type or of the broker.
const EDGES: &str = "0 1 2 3 4 7 8 12 32 33 127 255 256 1023 1024 1025 32767 32768 65535 65536 -1 -2 \
    -32768 2147483647 2147483648 -2147483648 4294967295 31622400000 1800000000000 9223372036854775 \
    36028797018963967 9223372036854775807 -9223372036854775808 18446744073709551615 1e308 0.5 NaN \
    true false null  % * 支付";

/// One to three changes: a word becomes an edge or a word of a seed, a seed's line comes in, a line
/// goes, or a bit flips.
pub fn mutate(input: &[u8], seeds: &[Vec<u8>], seed: u64) -> Vec<u8> {
    let (random, mut bytes) = (&mut Xoshiro256PlusPlus::seed_from_u64(seed), input.to_vec());
    let ends_word = |byte: u8| !byte.is_ascii_alphanumeric() && !b"-_%$".contains(&byte);
    let ends_line = |byte: u8| byte == b'\n';
    for _ in 0..random.random_range(1..=3) {
        let donor = seeds.choose(random).expect("a target has seeds");
        let (word, line) = (piece(&bytes, ends_word, random), piece(&bytes, ends_line, random));
        let (range, new) = match random.random_range(0..8) {
            0..=2 => {
                let edges: Vec<_> = EDGES.split(' ').collect();
                (word, edges.choose(random).expect("there are some").as_bytes().to_vec())
            }
            3 => (word, donor[piece(donor, ends_word, random)].to_vec()),
            4 | 5 => {
                let new = [&donor[piece(donor, ends_line, random)], b"\n"].concat();
                (line.start..line.start, new)
            }
            6 => (line, Vec::new()),
            _ => {
                let at = random.random_range(0..=bytes.len());
                bytes.get_mut(at).into_iter().for_each(|it| *it ^= 1 << random.random_range(0..8));
                continue;
            }
        };
        bytes.splice(range, new);
    }
    bytes
}

/// One of the stretches between bytes that `ends`, each as likely as the next.
fn piece(bytes: &[u8], ends: fn(u8) -> bool, random: &mut impl RngExt) -> std::ops::Range<usize> {
    let is_start = |at: &usize| !ends(bytes[*at]) && (*at == 0 || ends(bytes[at - 1]));
    let starts: Vec<_> = (0..bytes.len()).filter(is_start).collect();
    let start = starts.choose(random).copied().unwrap_or(0);
    start..start + bytes[start..].iter().take_while(|byte| !ends(**byte)).count()
}
