//! The flags of PARAM's compute kernels.

use rankwise_bench::{Kernel, KernelKind};
use rankwise_schema::DType;

use super::values;
use crate::bench::ranks::RankArgs;
use crate::failure::Usage;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Compute kernels, for --mode compute and comms-compute")]
pub(super) struct ComputeArgs {
    /// The kernel: gemm, emb_lookup, add, sub, add_num, sub_num, copy, d2h or h2d [default: gemm]
    #[arg(long, value_name = "NAME", num_args = 0..=1, value_parser = kind)]
    kernel: Option<KernelKind>,
    /// Kernels in each iteration [default: 100]
    #[arg(long, value_name = "N", num_args = 0..=1, alias = "num-compute-per-iteration")]
    num_compute: Option<usize>,
    /// One length for square matrices, M N P for a product of M×N by N×P, or M N [default: 100]
    #[arg(long, value_name = "N", num_args = 0..=3, alias = "comp-dim", action = clap::ArgAction::Set)]
    mm_dim: Option<Vec<usize>>,
    /// The type of the matrices or tables [default: float32]
    #[arg(long, value_name = "TYPE", value_parser = values::dtype)]
    comp_data_type: Option<DType>,
    /// Multiply the matrices with a Triton kernel, which torch.compile writes
    #[arg(long)]
    use_triton: bool,
    /// The length of an embedding [default: 128]
    #[arg(long, value_name = "N", num_args = 0..=1)]
    emb_dim: Option<usize>,
    /// The rows of each table [default: 100000]
    #[arg(long, value_name = "N", num_args = 0..=1)]
    num_embs: Option<usize>,
    /// The tables on each rank [default: 8]
    #[arg(long, value_name = "N", num_args = 0..=1, aliases = ["num-emb-tables", "num-emb-tables-per-device"])]
    ntables: Option<usize>,
    /// How many tables one launch looks up, on torch.distributed [default: all]
    #[arg(long, value_name = "N", num_args = 0..=1, allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i32).range(-1..))]
    num_emb_tables_batched: Option<i32>,
    /// The bags that are looked up in each table [default: 512]
    #[arg(long, value_name = "N", num_args = 0..=1)]
    batch_size: Option<usize>,
    /// The rows that are summed in each bag [default: 20]
    #[arg(long, value_name = "N", num_args = 0..=1, alias = "avg-len")]
    bag_size: Option<usize>,
}

fn kind(name: &str) -> Result<KernelKind, String> {
    let found = KernelKind::ALL.iter().find(|(known, _)| *known == name);
    found.map(|&(_, kind)| kind).ok_or_else(|| {
        format!("the kernels are {}", KernelKind::ALL.map(|(name, _)| name).join(", "))
    })
}

impl ComputeArgs {
    pub(super) fn are_given(&self) -> bool {
        // PARAM's value for "all tables" is accepted in any mode.
        let batched = self.num_emb_tables_batched.filter(|&count| count == -1);
        *self != Self { num_emb_tables_batched: batched, ..Self::default() }
    }

    pub(super) fn kernel(&self, ranks: &RankArgs) -> Result<Kernel, Usage> {
        let kind = self.kernel.unwrap_or(KernelKind::Gemm);
        let dims = match (self.mm_dim.as_deref().unwrap_or(&[100]), kind == KernelKind::Gemm) {
            (&[n], _) => [n; 3],
            (&[m, n, p], true) => [m, n, p],
            (&[m, n], false) => [m, n, 1],
            _ => {
                return Err(Usage(
                    "--mm-dim takes one length, or three for gemm, or two for the other kernels"
                        .into(),
                ));
            }
        };
        let dtype = self.comp_data_type.unwrap_or(DType::Float32);
        if dtype != DType::Float32 && ranks.torch_backend().is_none() {
            return Err(Usage(format!("kernels on {dtype} need PyTorch, as with --backend gloo")));
        }
        let crosses = matches!(kind, KernelKind::DeviceToHost | KernelKind::HostToDevice);
        if crosses && ranks.device() == "cpu" {
            return Err(Usage(format!("--kernel {} needs a GPU: --device cuda", kind.name())));
        }
        if self.use_triton && (kind != KernelKind::Gemm || ranks.device() == "cpu") {
            return Err(Usage("--use-triton needs --kernel gemm and a GPU: --device cuda".into()));
        }
        let tables = self.ntables.unwrap_or(8);
        // On shm and mpi, a lookup is a loop, which has no launches to batch.
        let batched = self.num_emb_tables_batched.filter(|_| ranks.torch_backend().is_some());
        Ok(Kernel {
            kind,
            dims,
            dtype,
            tables,
            tables_per_launch: batched.and_then(|count| count.try_into().ok()).unwrap_or(tables),
            uses_triton: self.use_triton,
            rows: self.num_embs.unwrap_or(100_000),
            width: self.emb_dim.unwrap_or(128),
            batch: self.batch_size.unwrap_or(512),
            bag: self.bag_size.unwrap_or(20),
            count: self.num_compute.unwrap_or(100),
        })
    }
}
