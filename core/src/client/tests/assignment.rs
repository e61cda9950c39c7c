use super::stage::queue;
use crate::client::{Queue, Strategy};

/// Sorted differently by number, by letter case, by UTF-8 and by UTF-16.
const MEMBERS: [&str; 7] = [
    "10.0.0.9@77",
    "10.0.0.10@4051#88",
    "worker-b",
    "\u{1F600}@1",
    "\u{FF5E}@1",
    "Worker-c",
    "10.0.0.9@770",
];

#[test]
fn every_strategy_gives_the_answers_of_the_java_client() {
    let cases: Vec<_> =
        include_str!("assignment.txt").lines().filter(|it| !it.starts_with('#')).collect();
    assert_eq!(cases.len(), 60);
    for case in cases {
        let [name, count, owners] = case.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{case}")
        };
        let all = [Strategy::Average, Strategy::Circle, Strategy::ConsistentHash];
        let strategy = all.into_iter().find(|it| format!("{it:?}") == name).unwrap();
        let members: Vec<_> = MEMBERS.map(String::from)[..count.parse().unwrap()].into();
        let on = |broker| (0..owners.len() as i32 / 2).map(move |id| queue(broker, id));
        let queues: Vec<Queue> = on("broker-a").chain(on("broker-b")).collect();
        for (member, digit) in members.iter().zip('0'..) {
            let owned = queues.iter().zip(owners.chars()).filter(|(_, owner)| *owner == digit);
            let expected: Vec<_> = owned.map(|(queue, _)| queue.clone()).collect();
            assert_eq!(strategy.share(&queues, &members, member), expected, "{case}");
        }
        assert_eq!(strategy.share(&queues, &members, "stranger"), []);
    }
}
