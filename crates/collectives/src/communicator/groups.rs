//! Joining a group, and forming smaller ones from it.

use super::Communicator;
use crate::call::{CallDescription, Operation};
use crate::error::require;
use crate::mixed::{self, Layout};
use crate::rounds::Parts;
use crate::{Error, Network, Options, Result, Token, environment, shm};

/// What each rank tells the others in a split.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct SplitChoice {
    token: u128,
    key: i64,
    /// Negative for a rank that joins no group.
    colour: i64,
}

impl Communicator {
    /// Joins the `size` ranks on this host that pass the same `token`, over shared memory, and
    /// returns when all have arrived.
    pub fn join(token: Token, rank: usize, size: usize, options: &Options) -> Result<Self> {
        require!(rank < size, "rank {rank} is not among the group's {size} ranks");
        Ok(Self::over(shm::join(token, rank, size, options)?, options))
    }

    /// Joins ranks on several hosts, which all pass the same `token` and `hosts`: for each rank, any
    /// number that names its host.
    #[doc(hidden)]
    pub fn join_hosts(
        token: Token,
        rank: usize,
        hosts: &[usize],
        network: Box<dyn Network>,
        options: &Options,
    ) -> Result<Self> {
        require!(rank < hosts.len(), "rank {rank} is not among the group's {} ranks", hosts.len());
        let layout = Layout::new(hosts.iter().copied());
        Ok(Self::over(mixed::join(network, layout, rank, token, options)?, options))
    }

    /// Fails this rank's unfinished sends and receives, and its later calls. Unlike
    /// [`abort`](Self::abort) it lets the peers finish the calls in which this rank has done its part.
    #[doc(hidden)]
    pub fn leave(&self) {
        if self.0.process.check().is_ok() {
            let reason = "it has been destroyed".to_owned();
            self.0.link.leave(Error::Aborted { rank: self.rank(), reason });
        }
    }

    /// Joins all ranks of the job that [`launch`](crate::launch), torchrun, mpirun or srun started.
    /// A process that no launcher started is a group of one.
    pub fn from_env(options: &Options) -> Result<Self> {
        Ok(Self::over(environment::join(options)?, options))
    }

    /// Forms one new group of the ranks that give the same `colour`, numbered in the order of their
    /// `key` and then of their rank here. A rank with no colour joins none. All ranks must call it.
    pub fn split(&self, colour: Option<u32>, key: i64) -> Result<Option<Self>> {
        self.collective(|turn| {
            self.split_in(turn, CallDescription::new(Operation::Split), colour, key)
        })
    }

    /// Forms a new group of these `ranks`, numbered in the order given. All ranks must call it with
    /// the same list, and those not in it get `None`.
    pub fn subgroup(&self, ranks: &[usize]) -> Result<Option<Self>> {
        self.collective(|turn| {
            let mut places = vec![None; self.size()];
            for (place, &rank) in ranks.iter().enumerate() {
                self.check_rank("rank", rank)?;
                require!(places[rank].replace(place).is_none(), "rank {rank} is listed twice");
            }
            let (call, place) = (CallDescription::new(Operation::Split), places[self.rank()]);
            let call = call.layout(ranks.iter().copied());
            self.split_in(turn, call, place.map(|_| 0), place.unwrap_or(0) as i64)
        })
    }

    fn split_in(
        &self,
        turn: super::Turn<'_>,
        call: CallDescription,
        colour: Option<u32>,
        key: i64,
    ) -> Result<Option<Self>> {
        let own =
            SplitChoice { token: Token::random()?.0, key, colour: colour.map_or(-1, i64::from) };
        let mut choices = vec![own; self.size()];
        let engine = turn.begin(call)?;
        engine.all_gather(
            None,
            bytemuck::cast_slice_mut(&mut choices),
            &Parts::Equal(size_of::<SplitChoice>()),
        )?;

        let mut members: Vec<_> =
            (0..self.size()).filter(|&rank| choices[rank].colour == own.colour).collect();
        members.sort_by_key(|&rank| choices[rank].key);
        let (token, options) = (Token(choices[members[0]].token), &self.0.options);
        let engine = engine.split(colour.map(|_| &members[..]), token, options)?;
        Ok(engine.map(|engine| Self::over(engine, options)))
    }
}
