//! The README's commands, on the default ports of a network of their own.

use std::fs;
use std::process::Command;

use crate::harness::{gantry, if_permitted, root, scratch};

/// The lines of a page's shell blocks, without their comments.
fn commands(page: &str) -> Vec<String> {
    let text = fs::read_to_string(root().join(page)).unwrap();
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.flat_map(str::lines).map(|line| line.split(" #").next().unwrap().trim().into()).collect()
}

#[test]
fn the_commands_run_and_are_the_same_in_both_languages() {
    let commands = commands("README.md");
    assert_eq!(commands, self::commands("README.zh-CN.md"));
    let [serve, used @ .., test] = &commands[..] else { panic!("{commands:?}") };
    // This is being run by the last, and the first would make a release build.
    assert_eq!([serve, test], ["scripts/serve", "scripts/test"]);
    let Some(isolated) = if_permitted(&["unshare", "--map-root-user", "--net"]) else { return };

    let home = scratch();
    fs::create_dir_all(home.path().join("target/release")).unwrap();
    std::os::unix::fs::symlink(gantry(), home.path().join("target/release/gantry")).unwrap();
    let script = format!(
        "ip link set lo up
         target/release/gantry serve >banner &
         trap 'kill $!; wait' EXIT
         until grep -qs ^Ready banner; do kill -0 $!; sleep 0.1; done
         {}",
        used.join("\n")
    );
    let mut shell = Command::new(&isolated[0]);
    let run = shell.args(&isolated[1..]).args(["sh", "-ec", &script]).current_dir(&home).output();
    let run = run.unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    assert!(String::from_utf8_lossy(&run.stdout).contains("order 1 is paid"));
    let banner = fs::read_to_string(home.path().join("banner")).unwrap();
    assert!(["127.0.0.1:9876", "127.0.0.1:9877"].iter().all(|address| banner.contains(address)));
}
