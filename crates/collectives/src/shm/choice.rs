//! Choosing between two ways to do the same thing, by timing both now and then.
//!
//! Which is faster depends on the processor and on where the ranks run. A virtual machine hides
//! both, and the second changes as threads move.

/// At first, and then once in this many uses, each way has a trial.
const TRIAL_PERIOD: u32 = 128;
/// The first use of a way often touches new pages, so there are two trials of each at first.
const FIRST_TRIALS: u32 = 4;
/// The most that one trial raises an estimate, since the thread may have been preempted in it.
const MAX_RISE: f32 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Usual,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    /// Take this way, and [`note`](Choice::note) what it cost.
    Trial(Way),
    Settled(Way),
}

/// Ranks that make the same calls with the same costs get the same turns.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    uses: u32,
    /// The other way is taken if it is faster by this factor.
    margin: f32,
    /// Seconds per byte, indexed by [`Way`].
    costs: [f32; 2],
}

impl Choice {
    pub(super) const fn new(margin: f32) -> Self {
        Self { uses: 0, margin, costs: [f32::INFINITY; 2] }
    }

    #[inline]
    pub(super) fn next(&mut self) -> Decision {
        let uses = self.uses;
        self.uses = uses.wrapping_add(1);
        if uses < FIRST_TRIALS || uses % TRIAL_PERIOD < 2 {
            Decision::Trial(if uses.is_multiple_of(2) { Way::Usual } else { Way::Other })
        } else if self.costs[Way::Other as usize] * self.margin < self.costs[Way::Usual as usize] {
            Decision::Settled(Way::Other)
        } else {
            Decision::Settled(Way::Usual)
        }
    }

    pub(super) fn note(&mut self, way: Way, seconds: f32, bytes: usize) {
        let cost = &mut self.costs[way as usize];
        *cost = (seconds / bytes as f32).min(*cost * MAX_RISE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The way that is settled on after this many `uses` at these costs.
    fn settled(choice: &mut Choice, uses: u32, seconds: [f32; 2]) -> Option<Way> {
        (0..uses).fold(None, |last, _| match choice.next() {
            Decision::Trial(way) => {
                choice.note(way, seconds[way as usize], 1);
                last
            }
            Decision::Settled(way) => Some(way),
        })
    }

    #[test]
    fn it_follows_a_lasting_change_but_not_one_slow_trial() {
        let mut choice = Choice::new(1.1);
        assert_eq!(settled(&mut choice, TRIAL_PERIOD, [2.0, 1.0]), Some(Way::Other));
        assert_eq!(settled(&mut choice, TRIAL_PERIOD, [2.0, 100.0]), Some(Way::Other));
        assert_eq!(settled(&mut choice, TRIAL_PERIOD, [2.0, 100.0]), Some(Way::Usual));
        assert_eq!(settled(&mut choice, TRIAL_PERIOD, [2.0, 1.9]), Some(Way::Usual));
    }
}
