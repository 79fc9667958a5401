//! Ranks that are really killed, stopped, absent or interrupted, and what they leave behind.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::process::{ChildStdout, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rankwise_collectives::{Communicator, Error, Job, Placement, ReduceOp, Result, Token, launch};
use rankwise_testing::needs;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};

use crate::harness::{case, join, on_ranks, options, rank_command};

/// Ranks that the test listens to, and does things to.
struct ControlledJob {
    job: Job,
    outputs: Vec<BufReader<ChildStdout>>,
}

impl ControlledJob {
    fn start(size: usize, case: &str) -> Self {
        let mut job = launch(size, |_| {
            let mut command = rank_command(case);
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
            command
        })
        .unwrap();
        let outputs = job
            .ranks()
            .iter_mut()
            .map(|rank| BufReader::new(rank.stdout.take().unwrap()))
            .collect();
        Self { job, outputs }
    }

    /// Starts the ranks and waits until each has said that it is ready.
    fn ready(size: usize, case: &str) -> Self {
        let mut ranks = Self::start(size, case);
        (0..size).for_each(|rank| assert_eq!(ranks.hear(rank), "ready"));
        ranks
    }

    fn hear(&mut self, rank: usize) -> String {
        hear(&mut self.outputs[rank])
    }

    fn signal(&mut self, rank: usize, signal: Signal) {
        kill_process(Pid::from_child(&self.job.ranks()[rank]), signal).unwrap();
    }

    fn cue(&mut self, rank: usize) {
        writeln!(self.job.ranks()[rank].stdin.as_mut().unwrap()).unwrap();
    }
}

/// Says a line to the test, marked so that it stands out from the test runner's own.
fn say(text: impl std::fmt::Display) {
    println!("\n@{text}");
}

fn hear(voice: &mut impl BufRead) -> String {
    let said = voice.lines().find_map(|line| Some(line.unwrap().strip_prefix('@')?.to_owned()));
    said.expect("the rank ended without a word")
}

fn await_cue() {
    io::stdin().read_line(&mut String::new()).unwrap();
}

/// Repeats the `activity` with rank 1 until it fails, and says why.
fn work_until_failure(world: &Communicator, activity: &str) {
    let mut data = vec![1f32; 1 << 18];
    let mut step = || -> Result<()> {
        match (activity, world.rank()) {
            ("barrier", _) => world.barrier(),
            ("sum", _) => world.all_reduce(&mut data, ReduceOp::Sum),
            ("adasum", _) => world.all_reduce(&mut data, ReduceOp::Adasum),
            ("broadcast", _) => world.broadcast(&mut data, 1),
            ("background", _) => world.start(Communicator::barrier).wait(),
            (_, 0) => world.send(&data, 1, 0),
            (_, 1) => world.recv(&mut data, 0, 0).and_then(|()| world.send(&data, 2, 0)),
            _ => world.start_recv(data.clone(), 1, 0).wait().map(drop),
        }
    };
    say("ready");
    say(std::iter::repeat_with(&mut step).find_map(Result::err).unwrap());
}

const ACTIVITIES: [&str; 6] = ["barrier", "sum", "adasum", "broadcast", "background", "messages"];
const LOST: &str = "rank 1 is gone: it died or left the group";

#[test]
fn a_killed_rank_is_named_within_a_second() {
    if let Some(activity) = case() {
        return work_until_failure(&join(&options()), &activity);
    }
    for activity in ACTIVITIES {
        let mut ranks = ControlledJob::ready(3, activity);
        // No one reaps it meanwhile, so it is a zombie.
        ranks.signal(1, Signal::KILL);
        let killed = Instant::now();
        assert_eq!([ranks.hear(0), ranks.hear(2)], [LOST; 2], "in {activity}");
        assert!(killed.elapsed() < Duration::from_secs(1));
        assert!(matches!(ranks.job.wait(), Err(Error::RankFailed { rank: 1, .. })));
    }
}

#[test]
fn a_stopped_rank_is_named_at_the_timeout_and_learns_of_it() {
    if let Some(activity) = case() {
        let world = join(&options());
        world.set_timeout(Duration::from_secs(2));
        return work_until_failure(&world, &activity);
    }
    for activity in ["sum", "messages"] {
        let mut ranks = ControlledJob::ready(3, activity);
        ranks.signal(1, Signal::STOP);
        let said = ranks.hear(0);
        assert!(said.starts_with("timed out after 2s waiting for rank 1 in "), "{said}");
        ranks.signal(1, Signal::CONT);
        assert_eq!([ranks.hear(1), ranks.hear(2)], [said.as_str(); 2]);
    }
}

#[test]
fn a_large_group_names_a_rank_that_is_killed_or_stopped() {
    const SIZE: usize = 17;
    if let Some(activity) = case() {
        let world = join(&options());
        world.set_timeout(Duration::from_secs(2));
        return work_until_failure(&world, &activity);
    }
    let timed_out = "timed out after 2s waiting for rank 1 in barrier()";
    for (signal, expected) in [(Signal::KILL, LOST), (Signal::STOP, timed_out)] {
        let mut ranks = ControlledJob::ready(SIZE, "barrier");
        ranks.signal(1, signal);
        for rank in (0..SIZE).filter(|&rank| rank != 1) {
            let said = ranks.hear(rank);
            assert!(said.starts_with(expected), "rank {rank}: {said}");
        }
    }
}

#[test]
fn absent_ranks_are_named_at_the_timeout() {
    let options = options().timeout(Duration::from_secs(2));
    for (present, absent) in [([0, 2], "ranks 1, 3"), ([1, 3], "rank 0")] {
        let token = Token::random().unwrap();
        let join = |rank| Communicator::join(token, rank, 4, &options).unwrap_err().to_string();
        let said = thread::scope(|scope| {
            present.map(|rank| scope.spawn(move || join(rank))).map(|rank| rank.join().unwrap())
        });
        assert_eq!(said, [format!("timed out after 2s waiting for {absent} in join").as_str(); 2]);
    }
}

#[test]
fn a_rank_that_leaves_is_missed_only_in_calls_that_it_did_not_make() {
    on_ranks([3], || {
        let world = join(&options());
        world.barrier().unwrap();
        match world.rank() {
            1 => return world.send(&[7u8], 0, 0).unwrap(),
            0 => {
                let mut last_message = [0u8];
                thread::sleep(Duration::from_millis(200));
                world.recv(&mut last_message, 1, 0).unwrap();
                world.send(&last_message, 2, 0).unwrap();
            }
            _ => assert_eq!(world.start_recv([0u8], 0, 0).wait().unwrap(), [7]),
        }
        assert_eq!(world.barrier().unwrap_err().to_string(), LOST);
    });
}

#[test]
#[expect(unsafe_code)]
fn a_forked_worker_neither_ends_its_rank_nor_hides_its_death() {
    if case().is_some() {
        let (world, spare) = (join(&options()), join(&options()));
        // SAFETY: the process's only other thread is the test runner's, which is idle.
        if world.rank() == 1 && unsafe { libc::fork() } == 0 {
            drop(spare);
            say("forked");
            // Until the test closes the pipe. Reading from it could take the rank's cue.
            let stdin = io::stdin();
            let _ = poll(&mut [PollFd::new(&stdin, PollFlags::HUP)], None);
            // SAFETY: it takes no pointers.
            unsafe { libc::_exit(0) };
        }
        if world.rank() == 1 {
            await_cue();
        }
        spare.barrier().unwrap();
        return work_until_failure(&world, "barrier");
    }
    let mut ranks = ControlledJob::start(2, "");
    assert_eq!(ranks.hear(1), "forked");
    // Long enough for rank 0 to check on rank 1 a few times.
    thread::sleep(Duration::from_millis(200));
    ranks.cue(1);
    assert_eq!(ranks.hear(0), "ready");
    ranks.signal(1, Signal::KILL);
    assert_eq!(ranks.hear(0), LOST);
}

#[test]
#[expect(unsafe_code)]
fn a_forked_workers_calls_are_refused_and_leave_the_group_sound() {
    on_ranks([2], || {
        let world = join(&options());
        let peer = 1 - world.rank();
        // The child inherits the handle of this thread, but not the thread.
        world.start(Communicator::barrier).wait().unwrap();
        // Rank 0 forks while that thread holds the engine.
        let (entered, has_entered) = mpsc::channel();
        let waiting = (peer == 1).then(|| {
            let waiting = world.start(move |world| {
                entered.send(()).unwrap();
                world.barrier()
            });
            has_entered.recv().unwrap();
            thread::sleep(Duration::from_millis(20));
            waiting
        });
        // SAFETY: the process's other threads are idle, or wait without allocating.
        let child = unsafe { libc::fork() };
        if child == 0 {
            world.set_timeout(Duration::ZERO);
            world.abort("a worker has no say");
            let outcomes = [
                world.all_reduce(&mut [100u32], ReduceOp::Sum),
                world.start(Communicator::barrier).wait(),
                world.send(&[0u8], peer, 0),
                world.start_recv([0u8], peer, 0).wait().map(drop),
                world.has_message(peer, 0).map(drop),
            ];
            let is_refusal = |outcome| matches!(outcome, Err(Error::InvalidArgument(_)));
            // SAFETY: it takes no pointers.
            unsafe { libc::_exit(i32::from(!outcomes.into_iter().all(is_refusal))) };
        }
        let (_, status) = waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0));
        match waiting {
            Some(waiting) => world.send(&[0u8], peer, 1).and_then(|()| waiting.wait()).unwrap(),
            None => world.recv(&mut [0u8], peer, 1).and_then(|()| world.barrier()).unwrap(),
        }
        let mut sum = [1u32];
        world.all_reduce(&mut sum, ReduceOp::Sum).unwrap();
        assert_eq!(sum, [2]);
    });
}

#[test]
fn a_stream_of_other_messages_does_not_hide_a_lost_rank() {
    on_ranks([3], || {
        let world = join(&options());
        let mut data = vec![0u8; 1 << 20];
        let error = match world.rank() {
            0 => thread::scope(|scope| {
                scope.spawn(|| while world.recv(&mut data, 2, 0).is_ok() {});
                world.recv(&mut [0u8], 1, 0).err()
            }),
            1 => return,
            _ => std::iter::repeat_with(|| world.send(&data, 0, 0)).find_map(Result::err),
        };
        assert_eq!(error.unwrap().to_string(), LOST);
    });
}

#[test]
fn a_panic_within_a_call_tells_the_peers_at_once() {
    on_ranks([2], || {
        let waits: [fn(&Communicator) -> Result<()>; 2] =
            [Communicator::barrier, |world| world.recv(&mut [0u8], 1, 0)];
        for wait in waits {
            let (press, key) = std::sync::mpsc::channel::<Box<dyn std::any::Any + Send>>();
            let key = std::sync::Mutex::new(key);
            let panic = move || key.lock().unwrap().try_recv().is_ok_and(|it| resume_unwind(it));
            let (world, spare) = (join(&options().interrupt(panic)), join(&options()));
            if world.rank() == 0 {
                press.send(Box::new("on purpose")).unwrap();
                assert!(catch_unwind(AssertUnwindSafe(|| wait(&world))).is_err());
            } else {
                let outcome = world.recv(&mut [0u8], 0, 0);
                assert!(matches!(outcome, Err(Error::Aborted { rank: 0, .. })), "{outcome:?}");
            }
            spare.barrier().unwrap();
        }
    });
}

#[test]
fn a_thread_that_leaves_does_not_take_its_process_with_it() {
    if let Some(token) = case() {
        let join = |rank| Communicator::join(token.parse().unwrap(), rank, 3, &options()).unwrap();
        if Placement::from_env().unwrap().unwrap().rank == 0 {
            return join(0).recv(&mut [0u8], 1, 0).unwrap();
        }
        let world = thread::scope(|scope| {
            scope.spawn(|| drop(join(2)));
            join(1)
        });
        thread::sleep(Duration::from_millis(200));
        return world.send(&[0u8], 0, 0).unwrap();
    }
    ControlledJob::start(2, &Token::random().unwrap().to_string()).job.wait().unwrap();
}

#[test]
fn an_interrupt_stops_the_wait_and_tells_the_peers() {
    on_ranks([2], || {
        let waits: [fn(&Communicator) -> Result<()>; 3] = [
            Communicator::barrier,
            |world| world.recv(&mut [0u8], 1, 0),
            |world| world.start(Communicator::barrier).wait(),
        ];
        for wait in waits {
            let (press, key) = std::sync::mpsc::channel();
            let key = std::sync::Mutex::new(key);
            let world = join(&options().interrupt(move || key.lock().unwrap().try_recv().is_ok()));
            if world.rank() == 0 {
                press.send(()).unwrap();
                assert!(matches!(wait(&world), Err(Error::Interrupted)));
            } else {
                let error = world.recv(&mut [0u8], 0, 0).unwrap_err();
                assert_eq!(error.to_string(), "rank 0 aborted the group: interrupted");
            }
        }
    });
}

#[test]
fn the_launcher_ends_the_survivors_of_a_failure() {
    if case().is_some() {
        assert_eq!(join(&options()).rank(), 0, "rank 1 fails on purpose");
        return await_cue();
    }
    let mut job = launch(2, |_| {
        let mut command = rank_command("");
        command.stdin(Stdio::piped()).stderr(Stdio::null());
        command
    })
    .unwrap();
    let survivor = format!("/proc/{}", job.ranks()[0].id());
    assert!(matches!(job.wait(), Err(Error::RankFailed { rank: 1, .. })));
    assert!(!fs::exists(survivor).unwrap());
}

/// The files in `/dev/shm` that this process has open.
fn open_segments() -> Vec<fs::Metadata> {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let segments = descriptors
        .filter(|path| fs::read_link(path).is_ok_and(|file| file.starts_with("/dev/shm")));
    segments.map(|path| fs::metadata(path).unwrap()).collect()
}

#[test]
#[expect(unsafe_code)]
fn nothing_outlives_a_launcher_that_is_killed_or_interrupted() {
    match case().as_deref() {
        Some("launcher") => {
            // Tests that a shell started in the background would pass on that Ctrl-C is ignored.
            // SAFETY: it installs no handler.
            unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
            let command = |_| {
                let mut command = rank_command("rank");
                command.stdout(Stdio::inherit());
                command
            };
            return launch(2, command).unwrap().wait().unwrap();
        }
        Some(_) => {
            let world = join(&options());
            // With no name, a segment ends with the last process that has it open.
            let [segment] = &open_segments()[..] else { panic!("one group has one segment") };
            assert_eq!((segment.nlink(), segment.mode() & 0o777), (0, 0o600));
            say("ready");
            loop {
                world.barrier().unwrap_or_else(|_| thread::park());
            }
        }
        None => {}
    }
    for is_ctrl_c in [false, true] {
        let mut launcher =
            rank_command("launcher").process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        let mut outputs = BufReader::new(launcher.stdout.take().unwrap());
        assert_eq!([hear(&mut outputs), hear(&mut outputs)], ["ready"; 2]);
        if is_ctrl_c {
            kill_process_group(Pid::from_child(&launcher), Signal::INT).unwrap();
        } else {
            launcher.kill().unwrap();
        }
        // The pipe ends only when the launcher and both ranks have.
        outputs.read_to_end(&mut Vec::new()).unwrap();
        assert!(!launcher.wait().unwrap().success());
    }
}

#[needs(root)]
#[test]
#[expect(unsafe_code)]
fn another_user_who_knows_the_token_gets_no_segment() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixStream};

    if let Some(token) = case() {
        // SAFETY: it takes no pointers.
        assert_eq!(unsafe { libc::setuid(65534) }, 0);
        say(Communicator::join(token.parse().unwrap(), 1, 2, &options()).unwrap_err());
        let address = SocketAddr::from_abstract_name(format!("rankwise/{token}")).unwrap();
        return say(UnixStream::connect_addr(&address).unwrap().read(&mut [0]).unwrap());
    }
    let token = Token::random().unwrap();
    let host = thread::spawn(move || Communicator::join(token, 0, 2, &options()).unwrap());
    let mut stranger = ControlledJob::start(1, &token.to_string());
    assert_eq!(stranger.hear(0), "the group with this token belongs to another user");
    assert_eq!(stranger.hear(0), "0", "rank 0 must hang up without a byte");
    Communicator::join(token, 1, 2, &options()).unwrap();
    host.join().unwrap();
}
