//! Histories that are long, cut short or damaged.

use rsm_text::Source;
use sm_api::Way;

use super::*;

/// A manager that has begun with a partition `a` of these ports.
fn manager(ports: &str) -> SharedPolicy {
    let (text, policy) = file(ports);
    SharedPolicy::open(Store::default(), &text, &policy)
}

fn file(ports: &str) -> (PolicyText, Policy) {
    let (text, policy, _) =
        PolicyText::read(&Source::new("file", &format!("a=1 : {ports} ;\n")), &Policy::default()).unwrap();
    (text, policy)
}

fn change(manager: &SharedPolicy, ports: &str) {
    let (text, policy) = file(ports);
    let reading = FileContents { text: &text, policy: &policy, author: Author::nobody(Way::Signal), may_go_back: true };
    manager.set(manager.decide(reading).unwrap().local_policy);
}

fn join(master: &SharedPolicy, message: &[u8]) -> Result<Option<History>, String> {
    let offer = Offer::read(message, &master.local_policy().history, Guid(2), 0)?;
    master.join(&offer, &Policy::default()).map_err(|error| error.brief())
}

fn joined(master: &SharedPolicy, other: &SharedPolicy) -> Option<Policy> {
    let history = join(master, &other.message_since(master.local_policy().history.stamp())).unwrap()?;
    Some(history.text.parse(&Policy::default()).unwrap())
}

#[test]
fn a_record_that_was_cut_short_still_tells_who_is_behind_and_merges_narrowly() {
    let [busy, idle, other] = [(); 3].map(|()| manager("1, 2"));
    change(&busy, "2");
    for number in 0..history::MOST_ENTRIES {
        change(&busy, &format!("2, {}", 100 + number % 2));
    }
    let history = &busy.local_policy().history;
    assert_eq!((history.changes().len(), history.text_after(2)), (history::MOST_ENTRIES, None));
    assert_eq!(history.text_after(3).unwrap(), *file("2, 100").0.text);
    assert_eq!((joined(&busy, &idle), joined(&idle, &busy)), (None, Some(file("2, 101").1)));
    // That port 1 was taken out is no longer on record, and the other side still has it.
    change(&other, "1, 2, 3");
    assert_eq!(joined(&other, &busy).unwrap().fingerprint(), file("2").1.fingerprint());
}

#[test]
fn a_file_that_only_repeats_an_earlier_change_of_the_other_side_is_behind() {
    let [master, late] = [(); 2].map(|()| manager("1"));
    change(&master, "1, 2");
    change(&master, "1, 3");
    change(&late, "1, 2");
    assert_eq!([joined(&master, &late), joined(&late, &master)], [Some(file("1, 3").1), Some(file("1, 3").1)]);
}

#[test]
fn a_damaged_message_is_refused_or_gives_a_sound_history() {
    let [master, other] = [(); 2].map(|()| manager("1, 2"));
    change(&master, "1");
    change(&other, "1, 2, 3");
    change(&other, "2, 3");
    let message = other.message_since(0);
    let mut random = fastrand::Rng::with_seed(1);
    let mut taken = 0;
    for _ in 0..2000 {
        let mut damaged = message.clone();
        let at = random.usize(..damaged.len());
        damaged[at] = *random.choice(b"0123456789 ,:[]{}\"an").unwrap();
        if let Ok(Some(history)) = join(&master, &damaged) {
            assert!(history.is_intact() && history.text.parse(&Policy::default()).is_ok());
            taken += 1;
        }
    }
    assert!((1..1000).contains(&taken), "{taken}");
}
