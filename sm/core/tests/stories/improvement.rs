//! When the routes may be improved.

use sm_config::Config;
use sm_core::sweep::Command;

use crate::fake::{host, leaf, spine};
use crate::story::Story;

#[test]
fn routes_are_not_improved_while_a_switch_is_quarantined() {
    for (silent, is_held_back) in [(spine(2, 0).node, true), (host(5).node, false)] {
        let mut story = Story::up(Config::default());
        story.silent = Some(silent);
        story.command(Command::Look(silent));
        story.run(100);
        assert!(story.published.as_ref().unwrap().failures.contains_key(&silent));
        story.cut(leaf(1, 1));
        story.run(120_000);
        assert!(story.fake.is_routed());
        assert_eq!(story.improvements_asked == 0, is_held_back, "{silent}");

        story.silent = None;
        story.run(60_000);
        story.assert_at_rest();
        assert!(story.improvements_asked > 0);
    }
}
