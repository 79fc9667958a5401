//! The backend for Rankwise's own engines: shared memory, MPI, or both.

mod bound;
mod composed;
mod kernels;
mod memory;

use std::time::{Duration, Instant};

use rankwise_collectives::{self as collectives, Communicator, Options, Request};

use crate::{Backend, BackendError, Block, Buffer, Description, GroupId, Kernel, RankCall};
use bound::{Bound, Quantising, bind, spare_bytes};
use kernels::Operands;
use memory::Memory;

/// One rank of a job that runs on `rankwise-collectives`.
pub struct Native {
    name: &'static str,
    /// By [`GroupId`]; `None` where this rank is not a member.
    groups: Vec<Option<Communicator>>,
    world: Communicator,
    memory: Memory,
    quantising: Quantising,
    operands: Option<Operands>,
}

impl Native {
    /// Joins the job that started this process.
    pub fn from_env(engine: collectives::Backend, options: Options) -> Result<Self, BackendError> {
        let mut native = Self::new(Communicator::from_env(&options.backend(engine))?);
        if engine == collectives::Backend::Mpi {
            native.name = "mpi";
        }
        Ok(native)
    }

    /// Measures the group that `world` belongs to.
    pub fn new(world: Communicator) -> Self {
        Self {
            name: if world.hosts().iter().all(|&host| host == 0) { "shm" } else { "mixed" },
            groups: vec![Some(world.clone())],
            world,
            memory: Memory::default(),
            quantising: Quantising::default(),
            operands: None,
        }
    }

    fn group(&self, group: GroupId) -> Result<Communicator, BackendError> {
        let joined = self.groups.get(group.0).cloned().flatten();
        joined.ok_or_else(|| format!("this rank is not in group {}", group.0).into())
    }
}

/// A call that its group's thread makes, beside the one on this thread.
struct BackgroundCall {
    call: RankCall,
    group: Communicator,
    memory: Memory,
}

impl BackgroundCall {
    fn start(mut self, repeats: usize) -> Request<Self> {
        self.group.clone().start(move |_| {
            let memory = &mut self.memory.unclaimed(spare_bytes(&self.call, &self.group));
            bind(&self.call, &self.group, memory, &Quantising::default())?(repeats)?;
            Ok(self)
        })
    }
}

/// The calls in turn, while the `background` ones are in flight.
fn together<'a>(mut calls: Vec<Bound<'a>>, background: &'a mut Vec<BackgroundCall>) -> Bound<'a> {
    if calls.len() == 1 && background.is_empty() {
        return calls.remove(0);
    }
    let mut requests = Vec::with_capacity(background.len());
    Box::new(move |repeats| {
        for _ in 0..repeats {
            requests.extend(background.drain(..).map(|call| call.start(1)));
            calls.iter_mut().try_for_each(|call| call(1))?;
            for request in requests.drain(..) {
                background.push(request.wait()?);
            }
        }
        Ok(())
    })
}

/// The kernels on this thread, while the `background` calls are in flight.
fn beside<'a>(
    operands: &'a mut Operands,
    kernels: usize,
    background: &'a mut Vec<BackgroundCall>,
) -> Bound<'a> {
    Box::new(move |repeats| {
        let requests: Vec<_> = background.drain(..).map(|call| call.start(repeats)).collect();
        operands.run(kernels);
        for request in requests {
            background.push(request.wait()?);
        }
        Ok(())
    })
}

impl Backend for Native {
    fn describe(&self) -> Description {
        Description {
            rank: self.world.rank(),
            ranks: self.world.size(),
            backend: self.name.into(),
            gpu: None,
            versions: [("engine".into(), self.world.engine().into())].into(),
        }
    }

    fn refusal(&self, call: &RankCall) -> Option<String> {
        call.pickled.then(|| {
            "calls on objects measure Python's pickling, so they need --backend gloo or nccl".into()
        })
    }

    fn add_group(&mut self, members: &[usize]) -> Result<(), BackendError> {
        self.groups.push(self.world.subgroup(members)?);
        Ok(())
    }

    fn share(&mut self, bytes: &[u8]) -> Result<Vec<u8>, BackendError> {
        let mut all = vec![0; bytes.len() * self.world.size()];
        self.world.all_gather(bytes, &mut all)?;
        Ok(all)
    }

    fn allocate(&mut self, bytes: &[usize]) -> Result<(), BackendError> {
        self.memory = Memory::new(bytes).ok_or("the buffers do not fit in memory")?;
        Ok(())
    }

    fn write(&mut self, buffer: Buffer, offset: usize, bytes: &[u8]) -> Result<(), BackendError> {
        self.memory.bytes(buffer)[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn read(
        &mut self,
        buffer: Buffer,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<(), BackendError> {
        bytes.copy_from_slice(&self.memory.bytes(buffer)[offset..][..bytes.len()]);
        Ok(())
    }

    fn prepare_kernel(&mut self, kernel: &Kernel) -> Result<(), BackendError> {
        self.operands = Some(Operands::new(kernel));
        Ok(())
    }

    fn run(&mut self, block: &Block<'_>) -> Result<Vec<Duration>, BackendError> {
        let barrier = block.barrier.map(|group| self.group(group)).transpose()?;
        let groups = block.calls.iter().map(|call| self.group(call.group));
        let mut groups = groups.collect::<Result<Vec<_>, _>>()?;
        let here = if block.overlap { block.calls.len().min(1) } else { block.calls.len() };
        let here = if block.kernels > 0 { 0 } else { here };
        let (calls, others) = block.calls.split_at(here);
        let mut background: Vec<_> = (others.iter().zip(groups.drain(here..)))
            .map(|(call, group)| BackgroundCall {
                call: call.clone(),
                group,
                memory: self.memory.lend(call),
            })
            .collect();

        self.quantising = Quantising::default();
        let spare = calls.iter().zip(&groups).map(|(call, group)| spare_bytes(call, group));
        let mut memory = self.memory.unclaimed(spare.sum());
        let bound = (calls.iter().zip(&groups))
            .map(|(call, group)| bind(call, group, &mut memory, &self.quantising));
        let mut make = match self.operands.as_mut().filter(|_| block.kernels > 0) {
            Some(operands) => beside(operands, block.kernels, &mut background),
            None => together(bound.collect::<Result<_, _>>()?, &mut background),
        };
        // Not zeros, whose pages the kernel would map while the clock runs.
        let mut laps = vec![Duration::MAX; block.laps];
        for lap in &mut laps {
            if let Some(group) = &barrier {
                group.barrier()?;
            }
            let start = Instant::now();
            make(block.repeats)?;
            *lap = start.elapsed();
        }
        drop(make);
        background.into_iter().for_each(|done| self.memory.regain(done.memory));
        Ok(laps)
    }

    fn quantising_times(&self) -> [Duration; 2] {
        self.quantising.means()
    }
}
