use std::collections::{BTreeMap, BTreeSet, VecDeque};

use proptest::prelude::*;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Publish(usize),
    Subscribe(u64, bool),
    Credit(u64, u64),
    Settle(u64, usize, Settlement),
    Close(u64),
    Purge,
    /// Redrives so many from this place on, whether or not consumers hold them.
    Move(usize, usize),
    /// Takes the next entry, so that the steps until `Apply` happen while it is being synced.
    Propose,
    Apply,
}

const MOVER: u64 = 50;

fn step(purges: bool) -> impl Strategy<Value = Step> {
    let settlements = [Settlement::Accepted, Settlement::Rejected, Settlement::Requeued(Requeue::FAILED)];
    prop_oneof![
        4 => (1..6usize).prop_map(Step::Publish),
        2 => (1..4u64, any::<bool>()).prop_map(|(pipeline, filtered)| Step::Subscribe(pipeline, filtered)),
        4 => (1..4u64, 0..5u64).prop_map(|(pipeline, more)| Step::Credit(pipeline, more)),
        6 => (1..4u64, 0..9usize, prop::sample::select(settlements.to_vec())).prop_map(|(s, i, how)| Step::Settle(s, i, how)),
        1 => (1..4u64).prop_map(Step::Close),
        1 => Just(if purges { Step::Purge } else { Step::Apply }),
        2 => (0..9usize, 1..4usize).prop_map(|(from, count)| Step::Move(from, count)),
        4 => Just(Step::Propose),
        4 => Just(Step::Apply),
    ]
}

/// Plays the steps, checking that no message is held twice or dispatched after it was settled or moved, and that a
/// move is whole or not at all. Returns the bodies that were published, and neither settled nor moved.
fn play(rig: &mut Rig, steps: &[Step]) -> Vec<String> {
    let (mut published, mut settled) = (Vec::new(), BTreeSet::new());
    let mut consumers = BTreeMap::<u64, (u64, Vec<Got>)>::new();
    let (mut syncing, mut moves, mut moved) = (None, VecDeque::<Vec<Exported>>::new(), Vec::new());
    let hear = |rig: &mut Rig, moves: &mut VecDeque<Vec<Exported>>, moved: &mut Vec<String>| {
        for refused in rig.confirms(MOVER) {
            moved.extend(moves.pop_front().unwrap().into_iter().filter(|_| refused.is_empty()).map(|it| it.body));
        }
    };
    rig.set(TARGET, QueueSettings { limits: at_most(8, Overflow::DropOldest), ..competing() });
    for step in steps {
        match step.clone() {
            Step::Publish(count) => {
                let bodies: Vec<_> = (published.len()..).take(count).map(|n| n.to_string()).collect();
                rig.offer(&bodies);
                published.extend(bodies);
            }
            Step::Subscribe(pipeline, filtered) => {
                consumers.entry(pipeline).or_insert_with(|| {
                    rig.subscribe(pipeline, Consumption { filtered, ..PLAIN }, 0);
                    Default::default()
                });
            }
            Step::Credit(pipeline, more) => {
                let Some((limit, _)) = consumers.get_mut(&pipeline) else { continue };
                *limit += more;
                rig.credit(pipeline, *limit, None);
            }
            Step::Settle(pipeline, which, settlement) => {
                let Some((_, held)) = consumers.get_mut(&pipeline).filter(|(_, held)| !held.is_empty()) else {
                    continue;
                };
                let got = held.remove(which % held.len());
                if !matches!(settlement, Settlement::Requeued(_)) {
                    settled.insert(got.body);
                }
                rig.settle(pipeline, got.seq, settlement);
            }
            Step::Close(pipeline) => {
                consumers.remove(&pipeline);
                rig.request(pipeline, Request::Close);
                rig.relays.remove(&pipeline);
            }
            Step::Purge => rig.request(0, Request::Execute(Command::Purge { queue: QUEUE })),
            Step::Move(from, count) => {
                let chosen: Vec<_> = export_of(rig, QUEUE).into_iter().skip(from).take(count).collect();
                if !chosen.is_empty() {
                    rig.send(MOVER, moving(&chosen, TARGET));
                    moves.push_back(chosen);
                }
            }
            Step::Propose => drop(syncing.get_or_insert_with(|| rig.dispatcher.take_proposal())),
            Step::Apply => syncing.take().into_iter().for_each(|proposal| rig.apply(proposal)),
        }
        hear(rig, &mut moves, &mut moved);
        for pipeline in 1..4 {
            rig.answer_scans(pipeline, |body| !body.ends_with(['0', '1', '5']));
        }
        for (pipeline, got) in
            (1..4).flat_map(|pipeline| rig.dispatched(pipeline).into_iter().map(move |got| (pipeline, got)))
        {
            assert!(!settled.contains(&got.body) && !moved.contains(&got.body), "{got:?} came back");
            assert!(consumers.values().flat_map(|(_, held)| held).all(|other| other.seq != got.seq), "{got:?} twice");
            consumers.get_mut(&pipeline).unwrap().1.push(got);
        }
    }
    syncing.into_iter().for_each(|proposal| rig.apply(proposal));
    rig.commit();
    hear(rig, &mut moves, &mut moved);
    assert!(moves.is_empty(), "a move has no answer");
    assert_eq!(export_of(rig, TARGET).into_iter().map(|it| it.body).collect::<Vec<_>>(), moved);
    assert_eq!(moved.iter().collect::<BTreeSet<_>>().len(), moved.len(), "moved twice: {moved:?}");
    published.retain(|body| !settled.contains(body) && !moved.contains(body));
    published
}

fn drain_after_restart(rig: &mut Rig) -> Vec<String> {
    rig.restart();
    rig.subscribe(9, PLAIN, u64::MAX);
    rig.bodies(9)
}

proptest! {
    #[test]
    fn what_was_not_settled_remains_in_order(steps in prop::collection::vec(step(false), 0..120)) {
        let mut rig = Rig::competing();
        let expected = play(&mut rig, &steps);
        prop_assert_eq!(rig.depth().bytes, expected.iter().map(|body| body.len() as u64).sum::<u64>());
        let live: usize = rig.state.live_bodies().map(|range| range.ordinals.len()).sum();
        prop_assert_eq!(live, expected.len() + export_of(&rig, TARGET).len());
        prop_assert_eq!(drain_after_restart(&mut rig), expected);
    }

    #[test]
    fn a_snapshot_and_the_rest_of_the_log_equal_the_whole_log(
        steps in prop::collection::vec(step(true), 0..120),
        cut in any::<prop::sample::Index>(),
    ) {
        let overflow = Some(Overflow::DropOldest);
        let limits = Limits { max_messages: Some(9), max_bytes: Some(14), overflow, ..Limits::default() };
        let mut rig = Rig::new(AccessType::NonExclusive, limits);
        play(&mut rig, &steps);
        let mut follower = GroupState::default();
        for (index, (head, batches)) in rig.log.iter().enumerate() {
            if index == cut.index(rig.log.len()) {
                follower = rmp_serde::from_slice(&rmp_serde::to_vec_named(&follower).unwrap()).unwrap();
            }
            follower.apply(EntryIndex(index as u64), head, batches, &mut Vec::new());
        }
        prop_assert_eq!(&follower, &rig.state);
        let depth = rig.depth();
        prop_assert!(depth.messages <= 9 && depth.bytes <= 14);
        prop_assert_eq!(drain_after_restart(&mut rig).len() as u64, depth.messages);
    }
}
