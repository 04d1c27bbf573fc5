//! Consumers whose selectors each wait for one value.

use super::*;

/// Each of 50 consumers has its pipeline's number as its key.
fn with_consumers() -> Rig {
    let mut rig = Rig::competing();
    (1..=50).for_each(|pipeline| rig.subscribe(pipeline, Consumption { key: Some(pipeline), ..FILTERED }, 10));
    rig
}

/// A body's key is its text, if that is a number.
fn publish(rig: &mut Rig, bodies: &[&str]) {
    rig.offer(bodies);
    let proposal = rig.dispatcher.take_proposal();
    rig.write(proposal.commands, proposal.batches).into_iter().for_each(|effect| rig.dispatcher.handle_effect(effect));
    rig.dispatcher.match_keys(&rig.state, |_, ordinal| Some(vec![bodies[ordinal as usize].parse().ok()?]));
    rig.jump(0);
}

fn asked(rig: &mut Rig) -> Vec<u64> {
    (1..=50).filter(|&pipeline| rig.answer_scans(pipeline, |body| body == pipeline.to_string()) > 0).collect()
}

#[test]
fn only_the_consumer_with_a_messages_key_is_asked_and_its_filter_decides() {
    let mut rig = with_consumers();
    for _ in 0..2 {
        publish(&mut rig, &["7", "99", "08", "9"]);
        assert_eq!(asked(&mut rig), [7, 8, 9]);
        assert_eq!([7, 8, 9].map(|pipeline| rig.bodies(pipeline).len()), [1, 0, 1]);
        rig.commit();
    }
}

#[test]
fn all_are_asked_about_a_message_whose_keys_are_unknown_or_that_comes_back() {
    let mut rig = with_consumers();
    publish(&mut rig, &["7"]);
    assert_eq!((asked(&mut rig), rig.bodies(7)), (vec![7], vec!["7".to_owned()]));
    rig.settle(7, 0, Settlement::RELEASED);
    rig.commit();
    assert_eq!((asked(&mut rig).len(), rig.bodies(7).len()), (50, 1));
    rig.commit();
    publish(&mut rig, &["unreadable"]);
    assert_eq!(asked(&mut rig).len(), 50);
}
