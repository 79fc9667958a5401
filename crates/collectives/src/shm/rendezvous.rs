//! How the ranks of a group come to share a segment.
//!
//! Rank 0 creates it and hands its descriptor out over a socket in Linux's abstract namespace. Unlike
//! a named segment, neither can be left behind, however the ranks end. Both ends check that the
//! other belongs to the same user.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use super::liveness::LivenessCheck;
use super::membership::Membership;
use super::protocol::SharedSlots;
use super::segment::Segment;
use crate::encoded_error::{MAX_ENCODED_BYTES, decode, encode};
use crate::options::CHECK_INTERVAL;
use crate::{Error, Options, Result, Token, os};

const CALL: &str = "join";
const RETRY_INTERVAL: Duration = Duration::from_millis(2);
/// How long rank 0, having failed, stays to tell the ranks that have not yet asked.
const LINGER: Duration = Duration::from_secs(5);

/// Returns once all `size` ranks have joined.
pub(super) fn meet(
    token: Token,
    rank: usize,
    size: usize,
    options: &Options,
) -> Result<Membership> {
    let address = SocketAddr::from_abstract_name(format!("rankwise/{token}"))
        .map_err(Error::system("name the group's socket"))?;
    let mut liveness = LivenessCheck::default();
    let membership = if rank == 0 {
        let mut listener = JoinListener::open(&address, size - 1)?;
        listener
            .host(token, size, options, &mut liveness)
            .inspect_err(|error| listener.report_failure(error, options))?
    } else {
        Membership::claim(Segment::open(fetch(&address, options)?)?, token, rank, size)?
    };
    let all_joined = || (0..size).all(|rank| membership.has_joined(rank));
    while !all_joined() {
        let max_wait =
            liveness.check(&membership, options, &CALL, &|rank| !membership.has_joined(rank))?;
        membership.segment.wakeup().sleep_unless(all_joined, max_wait);
    }
    Ok(membership)
}

/// Rank 0's end.
struct JoinListener {
    listener: UnixListener,
    expected: usize,
}

impl JoinListener {
    fn open(address: &SocketAddr, expected: usize) -> Result<Self> {
        let action = "open the group's socket, which one rank 0 alone may do";
        let listener = UnixListener::bind_addr(address).map_err(Error::system(action))?;
        listener.set_nonblocking(true).map_err(Error::system(action))?;
        Ok(Self { listener, expected })
    }

    fn host(
        &mut self,
        token: Token,
        size: usize,
        options: &Options,
        liveness: &mut LivenessCheck,
    ) -> Result<Membership> {
        let membership =
            Membership::claim(Segment::create(size, options.chunk_bytes)?, token, 0, size)?;
        while self.expected > 0 {
            let max_wait = liveness
                .check(&membership, options, &CALL, &|rank| !membership.has_joined(rank))?;
            self.answer(b"+", &[membership.segment.file.as_fd()], max_wait)
                .map_err(|cause| membership.fail(Error::system("admit a rank")(cause)))?;
        }
        Ok(membership)
    }

    fn report_failure(&mut self, error: &Error, options: &Options) {
        if matches!(error, Error::Timeout { .. } | Error::Interrupted) {
            return;
        }
        let (message, start) = (encode(0, error), Instant::now());
        while self.expected > 0
            && start.elapsed() < LINGER.min(options.timeout)
            && self.answer(&message, &[], CHECK_INTERVAL).is_ok()
        {}
    }

    /// Answers the next rank that asks within `max_wait`, if any does.
    fn answer(
        &mut self,
        message: &[u8],
        files: &[BorrowedFd<'_>],
        max_wait: Duration,
    ) -> io::Result<()> {
        if !is_readable_within(&self.listener, max_wait) {
            return Ok(());
        }
        let (joiner, _) = self.listener.accept()?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(files));
        if is_same_user(&joiner) {
            match sendmsg(&joiner, &[IoSlice::new(message)], &mut control, SendFlags::NOSIGNAL) {
                Ok(_) => self.expected -= 1,
                // The joiner has died, and will be named as absent.
                Err(rustix::io::Errno::PIPE) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
        Ok(())
    }
}

/// Asks rank 0 for the segment.
fn fetch(address: &SocketAddr, options: &Options) -> Result<File> {
    let (start, timeout) = (Instant::now(), options.timeout);
    let mut checked = start;
    let mut keep_waiting = || {
        if checked.elapsed() >= CHECK_INTERVAL {
            checked = Instant::now();
            if options.is_interrupted() {
                return Err(Error::Interrupted);
            }
        }
        if start.elapsed() >= timeout {
            return Err(Error::Timeout { ranks: vec![0], call: CALL.to_owned(), timeout });
        }
        Ok(())
    };
    let host = loop {
        match UnixStream::connect_addr(address) {
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => keep_waiting()?,
            outcome => break outcome.map_err(Error::system("reach rank 0"))?,
        }
        std::thread::sleep(RETRY_INTERVAL);
    };
    if !is_same_user(&host) {
        return Err(Error::Environment(
            "the group with this token belongs to another user".to_owned(),
        ));
    }
    while !is_readable_within(&host, CHECK_INTERVAL) {
        keep_waiting()?;
    }

    let mut message = [0; MAX_ENCODED_BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received =
        recvmsg(&host, &mut [IoSliceMut::new(&mut message)], &mut control, RecvFlags::CMSG_CLOEXEC);
    let message = &message[..received.map_or(0, |received| received.bytes)];
    let file = control.drain().find_map(|attachment| match attachment {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    file.map(File::from).ok_or_else(|| match message {
        // The kernel drops a descriptor for which the receiver has no room.
        b"+" => Error::system("receive the group's segment")(rustix::io::Errno::MFILE),
        _ => decode(message).unwrap_or(Error::RankLost { rank: 0 }),
    })
}

fn is_same_user(peer: &UnixStream) -> bool {
    os::user_of(peer) == Some(rustix::process::geteuid().as_raw())
}

fn is_readable_within(socket: &impl AsFd, max_wait: Duration) -> bool {
    let max_wait = Timespec::try_from(max_wait).ok();
    poll(&mut [PollFd::new(socket, PollFlags::IN)], max_wait.as_ref()).is_ok_and(|ready| ready > 0)
}
