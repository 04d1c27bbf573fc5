//! Backs a group up in the midst of its chaos, and restores it in pieces that overlap, through elections.

use prop::sample::Index;

use super::*;

/// Sends one piece on a pipeline of its own, as a broker does. `election` says whether the piece's entry survives one.
fn restore(rig: &mut Rig, messages: &[Exported], election: Option<bool>) -> Vec<Refused> {
    let pipeline = 5000 + rig.sequences.len() as u64;
    rig.send(pipeline, restoring(messages));
    if let Some(survives) = election {
        let proposal = rig.dispatcher.take_proposal();
        rig.elect_after(survives.then_some(proposal));
    }
    rig.commit();
    let mut confirms = rig.confirms(pipeline);
    assert_eq!(confirms.len(), 1);
    confirms.remove(0)
}

fn repeats(refused: &[Refused]) -> usize {
    assert!(refused.iter().all(|it| it.reason == Refusal::Repeat), "{refused:?}");
    refused.iter().map(|it| it.positions.len()).sum()
}

/// The messages without the fields that a restore sets anew.
fn histories(messages: Vec<Exported>) -> Vec<Exported> {
    let history = |it: MessageRange| MessageRange { numbers: 0..0, origin: 0, unix_ms: 0, ..it };
    messages.into_iter().map(|it| Exported { message_range: history(it.message_range), ..it }).collect()
}

fn target() -> Rig {
    let mut rig = Rig::with(QueueSettings { limits: at_most(1, Overflow::Reject), ..dead_lettering() });
    [TARGET, OUTPUT, REDRIVEN].into_iter().for_each(|queue| rig.set(queue, competing()));
    rig
}

proptest! {
    #[test]
    fn a_restore_adds_each_message_once_with_its_history_however_it_is_cut_and_repeated(
        steps in prop::collection::vec(step(true), 0..250),
        pieces in prop::collection::vec((any::<Index>(), 1..8usize, any::<Option<bool>>()), 0..8),
    ) {
        let mut backup = export(&world_after(true, steps).rig);
        // These would expire as they are restored.
        backup.retain(|it| it.message_range.expires_unix_ms.is_none_or(|at| at > START));
        let (mut rig, mut done) = (target(), 0);
        for (from, length, election) in pieces {
            let from = from.index(done + 1);
            let piece = from..backup.len().min(from + length);
            let repeated = repeats(&restore(&mut rig, &backup[piece.clone()], election));
            let expected = if election == Some(true) { piece.len() } else { piece.end.min(done) - from };
            prop_assert_eq!(repeated, expected);
            done = done.max(piece.end);
        }
        prop_assert_eq!(repeats(&restore(&mut rig, &backup, None)), done);
        prop_assert_eq!(histories(export(&rig)), histories(backup.clone()));

        for queue in [QUEUE, TARGET, OUTPUT, REDRIVEN] {
            rig.request(0, Request::Execute(Command::Purge { queue }));
        }
        rig.commit();
        rig.elect();
        prop_assert_eq!(repeats(&restore(&mut rig, &backup, None)), backup.len());
        prop_assert_eq!(export(&rig), []);

        let mut follower = GroupState::default();
        for (index, (head, batches)) in (0..).zip(&rig.log) {
            follower.apply(EntryIndex(index), &copied(head), batches, &mut Vec::new());
        }
        prop_assert_eq!(follower, rig.state);
    }

    #[test]
    fn a_restore_to_the_same_group_adds_exactly_what_has_left_its_place(
        before in prop::collection::vec(step(false), 0..150),
        after in prop::collection::vec(step(false), 0..100),
    ) {
        let mut world = world_after(false, before);
        // A ring takes only what fits.
        let backup: Vec<_> = export(&world.rig).into_iter().filter(|it| it.queue != REDRIVEN).collect();
        for step in after {
            world.take(step);
            world.listen();
        }
        world.heal();
        let places = |messages: &[Exported]| {
            let mut places: Vec<_> = messages.iter().map(|it| (it.queue, it.section, it.body.clone())).collect();
            places.sort();
            places
        };
        let mut expected = places(&[export(&world.rig), backup.clone()].concat());
        expected.dedup();
        repeats(&restore(&mut world.rig, &backup, None));
        prop_assert_eq!(places(&export(&world.rig)), expected);
    }
}
