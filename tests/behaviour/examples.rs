//! The examples do what they say.

use std::process::Command;

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn example(name: &str) -> Command {
    Command::new(support::example(name))
}

#[test]
fn billing_charges_nothing_new_on_its_second_run() {
    let dir = tempfile::tempdir().unwrap();
    let [first, second] = [(); 2].map(|()| run(example("billing").arg(dir.path())));
    assert_eq!([&first, &second].map(|output| output.matches(" replayed ").count()), [4, 6]);
    assert!(first.ends_with("gateway total 52.00, of which 52.00 is new\n"), "{first}");
    assert!(second.ends_with("gateway total 52.00, of which 0.00 is new\n"), "{second}");
}

#[test]
fn payouts_skips_recovers_and_pays_after_being_killed() {
    let output = run(&mut example("payouts"));
    let (_, rerun) = output.split_once("killed; rerun\n").unwrap();
    let steps: Vec<_> =
        rerun.lines().take(6).filter_map(|line| line.split_whitespace().nth(1)).collect();
    assert_eq!(steps, ["skipped", "skipped", "skipped", "recovered", "paid", "paid"]);
    assert!(output.ends_with("the bank made 6 transfers to 6 sellers\n"), "{output}");
}

#[cfg(feature = "agent")]
#[test]
fn the_agent_is_told_what_is_done_and_what_may_have_happened() {
    let output = run(&mut example("agent"));
    assert_eq!(
        ["effect:", "already done", "may have happened"].map(|text| output.matches(text).count()),
        [3, 1, 2]
    );
}

#[test]
fn webhooks_applies_each_event_once() {
    assert!(run(&mut example("webhooks")).ends_with("1000 distinct events, each applied once\n"));
}

#[test]
fn outage_ends_with_one_order_for_each_charge_and_no_doubt() {
    let dir = tempfile::tempdir().unwrap();
    let mut outage = std::process::Command::new(support::example("outage"));
    let output = outage.arg(dir.path()).current_dir(dir.path()).output().unwrap();
    let expected = "after the outage: 375 charges, 249 orders, 502 effects in doubt\n\
                    after reconciling: 500 charges, 500 orders, 0 effects in doubt\n";
    assert_eq!(
        (output.status.code(), &*String::from_utf8_lossy(&output.stdout)),
        (Some(0), expected)
    );
}
