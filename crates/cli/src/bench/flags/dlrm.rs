//! The flags of PARAM's `dlrm.py`.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use rankwise_bench::{Dlrm, Interaction, Sweep};
use rankwise_schema::{DType, Timing};

use super::values::{self, List};

const USUAL_WARMUP: usize = 5;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "The model, for --mode dlrm")]
pub(super) struct DlrmArgs {
    /// The rows of each embedding table [default: 4-3-2]
    #[arg(long, value_name = "A-B-C", value_parser = values::widths)]
    arch_embedding_size: Option<List<usize>>,
    /// The length of an embedding [default: 4]
    #[arg(long, value_name = "N")]
    arch_sparse_feature_size: Option<usize>,
    /// The widths of the bottom MLP [default: 4-3-2]
    #[arg(long, value_name = "A-B-C", value_parser = values::widths)]
    arch_mlp_bot: Option<List<usize>>,
    /// The widths of the top MLP, after its input [default: 4-2-1]
    #[arg(long, value_name = "A-B-C", value_parser = values::widths)]
    arch_mlp_top: Option<List<usize>>,
    /// How features are combined [default: dot]
    #[arg(long, value_name = "OP", value_parser = ["dot", "cat"])]
    arch_interaction_op: Option<String>,
    /// Also take each feature's dot product with itself
    #[arg(long)]
    arch_interaction_itself: bool,
    /// The type of the embeddings [default: float32]
    #[arg(long, value_name = "TYPE", value_parser = values::dtype)]
    embed_data_type: Option<DType>,
    /// The samples of a batch on each rank [default: 1]
    #[arg(long, value_name = "N")]
    mini_batch_size: Option<usize>,
    /// All batches, including the warm-up [default: 10]
    #[arg(long, value_name = "N")]
    num_batches: Option<usize>,
    /// The first batches, which are not timed [default: 5]
    #[arg(long, value_name = "N")]
    warmup_batches: Option<usize>,
    /// The most indices in one lookup [default: 10]
    #[arg(long, value_name = "N")]
    num_indices_per_lookup: Option<usize>,
    /// Give every lookup exactly that many indices
    #[arg(long, value_name = "0|1", num_args = 0..=1, default_missing_value = "1")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    num_indices_per_lookup_fixed: Option<bool>,
    /// Seeds the number of indices in each lookup [default: 123]
    #[arg(long, value_name = "N")]
    numpy_rand_seed: Option<u64>,
    /// Write each rank's calls into DIR, for rankwise replay [default: dlrm_np and the ranks]
    #[arg(long, value_name = "DIR", num_args = 0..=1)]
    pub(super) print_comms: Option<Option<PathBuf>>,
    /// PARAM's name for --z 1
    #[arg(long, hide = true)]
    perf_debug: bool,
}

impl DlrmArgs {
    pub(super) fn are_given(&self) -> bool {
        *self != Self::default()
    }

    /// The `sweep` holds what the flags that all modes share have set.
    pub(super) fn model(&self, sweep: &Sweep) -> Dlrm {
        let batches = self.num_batches.unwrap_or(10);
        let mut notes = sweep.notes.clone();
        let warmup = self.warmup_batches.unwrap_or_else(|| {
            if batches > USUAL_WARMUP {
                return USUAL_WARMUP;
            }
            notes.push(format!(
                "--num-batches {batches} leaves no room for the usual warm-up of {USUAL_WARMUP} \
                 batches, so it has {}; set it with --warmup-batches",
                batches / 2
            ));
            batches / 2
        });
        let list = |given: &Option<List<usize>>, usual: [usize; 3]| {
            given.clone().map_or(usual.into(), |list| list.0)
        };
        Dlrm {
            tables: list(&self.arch_embedding_size, [4, 3, 2]),
            width: self.arch_sparse_feature_size.unwrap_or(4),
            dtype: self.embed_data_type.unwrap_or(DType::Float32),
            bottom: list(&self.arch_mlp_bot, [4, 3, 2]),
            top: list(&self.arch_mlp_top, [4, 2, 1]),
            interaction: match self.arch_interaction_op.as_deref() {
                Some("cat") => Interaction::Concatenate,
                _ if self.arch_interaction_itself => Interaction::DotWithItself,
                _ => Interaction::Dot,
            },
            batch: self.mini_batch_size.unwrap_or(1),
            indices: self.num_indices_per_lookup.unwrap_or(10),
            fixed_indices: self.num_indices_per_lookup_fixed.unwrap_or(false),
            seed: self.numpy_rand_seed.unwrap_or(123),
            batches,
            warmup,
            barriers: sweep.timing != Timing::BackToBack || self.perf_debug,
            check: sweep.checks > 0,
            grouping: sweep.grouping.clone(),
            notes,
        }
    }
}
