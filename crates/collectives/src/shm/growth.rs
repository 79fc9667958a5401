//! Counts what a call costs a rank as its group grows, which two cores could not time. The ranks are
//! threads. `cargo test -p rankwise-collectives --lib growth -- --nocapture` prints the table.

use std::time::Duration;

use rankwise_schema::{DType, ReduceOp};

use super::SharedMemory;
use crate::engine::Engine;
use crate::rounds::{Parts, Reduction, Rounds, traffic};
use crate::{Options, Token};

const SUM: Reduction = Reduction { dtype: DType::Float32, op: ReduceOp::Sum };
const LONG_BYTES: usize = 4 << 20;

/// What one call cost one rank.
#[derive(Clone, Copy)]
struct Cost {
    rounds: u32,
    /// The distinct cache lines that it shared with peers.
    lines: usize,
    /// The longest piece that it read from a peer.
    piece_bytes: usize,
}

fn cost(
    engine: &mut SharedMemory,
    call: impl FnOnce(&mut SharedMemory) -> crate::Result<()>,
) -> Cost {
    let before = engine.slots.rounds_taken();
    traffic::take();
    call(engine).unwrap();
    let traffic = traffic::take();
    let piece_bytes = traffic.lengths.into_iter().max().unwrap_or(0);
    Cost { rounds: engine.slots.rounds_taken() - before, lines: traffic.lines.len(), piece_bytes }
}

/// Of a barrier, a short all-reduce, a long one and a long all-to-all.
fn costs_of_rank(engine: &mut SharedMemory) -> [Cost; 4] {
    let (mut long, mut output) = (vec![1f32; LONG_BYTES / 4], vec![0; LONG_BYTES]);
    let (mut short, parts) = ([1f32; 2], Parts::Equal(LONG_BYTES / engine.size()));
    let long = bytemuck::cast_slice_mut(&mut long);
    engine.copies.forbid_direct();
    let costs = [
        cost(engine, Engine::barrier),
        cost(engine, |engine| engine.all_reduce(bytemuck::cast_slice_mut(&mut short), SUM)),
        cost(engine, |engine| engine.all_reduce(long, SUM)),
        cost(engine, |engine| engine.all_to_all(long, &parts, &mut output, &parts)),
    ];
    let total = engine.size() as f32;
    assert_eq!((short, &output[LONG_BYTES - 4..]), ([total; 2], &total.to_ne_bytes()[..]));
    costs
}

#[test]
fn a_ranks_lines_and_rounds_hardly_grow_and_its_pieces_stay_long() {
    println!(
        "| Ranks | Lines in a barrier | Lines in an all-reduce of 8 B | All-reduce of 4 MiB | All-to-all of 4 MiB |"
    );
    for size in [4, 16, 32, 64, 128] {
        let (token, options) =
            (Token::random().unwrap(), Options::new().timeout(Duration::from_secs(120)));
        let rank =
            |rank| costs_of_rank(&mut SharedMemory::join(token, rank, size, &options).unwrap());
        let costs: Vec<_> = std::thread::scope(|scope| {
            let ranks: Vec<_> = (0..size).map(|at| scope.spawn(move || rank(at))).collect();
            ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
        });
        let lines = |call: usize| {
            let lines = costs.iter().map(|costs| costs[call].lines);
            (lines.clone().sum::<usize>().div_ceil(size), lines.max().unwrap())
        };
        let [barrier, short] = [0, 1].map(lines);
        let [_, _, sum, transposition] = costs[0];
        let long = |cost: Cost| format!("{} rounds, {} KiB", cost.rounds, cost.piece_bytes >> 10);
        println!(
            "| {size} | {} (at most {}) | {} (at most {}) | {} | {} |",
            barrier.0,
            barrier.1,
            short.0,
            short.1,
            long(sum),
            long(transposition)
        );

        assert!(costs.iter().all(|costs| costs[0].rounds == 1 && costs[1].rounds == 1));
        if size > 16 {
            // A counter and the release for most ranks, and nine lines a level for the last to arrive.
            assert!(barrier.0 <= 4 && barrier.1 <= 28, "{barrier:?} lines on {size} ranks");
            // The pieces of eight ranks fill one line.
            assert!(short.0 <= 4 + size / 8, "{short:?} lines on {size} ranks");
        }
        // That many rounds move the buffer through slots of 256 KiB, twice for a sum.
        assert!(sum.rounds <= 2 * 16 + 5 && transposition.rounds <= 16, "on {size} ranks");
        assert!(sum.piece_bytes >= 16 << 10 && transposition.piece_bytes >= 32 << 10);
    }
}
