//! The stores of a released cluster, which every later release must open whole. Never write one
//! again: a new format gets an archive of its own.

use std::process::Command;

use crate::harness::{gantry, if_permitted, root, scratch};

#[test]
fn a_cluster_of_the_second_format_opens_whole() {
    let Some(isolated) = if_permitted(&["unshare", "--map-root-user", "--net"]) else { return };
    let (here, home) = (root().join("tests/system/cluster"), scratch());
    let mut script = Command::new(&isolated[0]);
    script.args(&isolated[1..]).arg(here.join("released.sh")).args(["open", &gantry()]);
    let run = script.arg(here.join("format-2.tar.xz")).current_dir(&home).output().unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    let printed = String::from_utf8(run.stdout).unwrap();
    assert!(printed.starts_with(&format!("second\nthird\nfourth\n{}", "in spread\n".repeat(3))));
    let printed = printed.replace([' ', '\n'], "");
    assert!(
        printed.contains(r#""deduplication.window":"1h""#)
            && printed.contains(r#""max_retries":3"#)
    );
    assert!(!printed.contains("gone") && !printed.contains("passing"));
}
