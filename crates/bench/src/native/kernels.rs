//! The compute kernels of the native backends: plain loops over float32, on the calling thread.

use std::hint::black_box;

use crate::check::mix;
use crate::{Kernel, KernelKind};

pub(super) struct Operands {
    kernel: Kernel,
    /// The first matrix, or all embedding tables.
    left: Vec<f32>,
    right: Vec<f32>,
    output: Vec<f32>,
    /// The rows of `left` to sum, bag after bag.
    indices: Vec<usize>,
}

impl Operands {
    pub(super) fn new(kernel: &Kernel) -> Self {
        let &Kernel { dims: [m, n, p], tables, rows, width, batch, bag, .. } = kernel;
        let ([left, right, output], lookups) = match kernel.kind {
            KernelKind::Gemm => ([m * n, n * p, m * p], 0),
            KernelKind::EmbLookup => {
                ([tables * rows * width, 0, tables * batch * width], tables * batch * bag)
            }
            _ => ([m * n; 3], 0),
        };
        let row =
            |lookup: usize| lookup / (batch * bag) * rows + mix(lookup as u64) as usize % rows;
        Self {
            kernel: kernel.clone(),
            left: vec![0.5; left],
            right: vec![0.25; right],
            output: vec![1.0; output],
            indices: (0..lookups).map(row).collect(),
        }
    }

    pub(super) fn run(&mut self, count: usize) {
        for _ in 0..count {
            match self.kernel.kind {
                KernelKind::Gemm => self.multiply(),
                KernelKind::EmbLookup => self.look_up(),
                KernelKind::Add => self.each(|a, b| a + b),
                KernelKind::Sub => self.each(|a, b| a - b),
                KernelKind::AddNum => self.each(|a, _| a + 20.0),
                KernelKind::SubNum => self.each(|a, _| a - 20.0),
                KernelKind::Copy | KernelKind::DeviceToHost | KernelKind::HostToDevice => {
                    self.output.copy_from_slice(&self.left);
                }
            }
            // No one reads the result, so the compiler would drop the work.
            black_box(&mut *self);
        }
    }

    fn multiply(&mut self) {
        let [_, n, p] = self.kernel.dims;
        for (sums, factors) in self.output.chunks_exact_mut(p).zip(self.left.chunks_exact(n)) {
            sums.fill(0.0);
            for (factor, row) in factors.iter().zip(self.right.chunks_exact(p)) {
                sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += factor * value);
            }
        }
    }

    fn look_up(&mut self) {
        let Kernel { width, bag, .. } = self.kernel;
        for (sums, rows) in self.output.chunks_exact_mut(width).zip(self.indices.chunks_exact(bag))
        {
            sums.fill(0.0);
            for row in rows {
                let values = &self.left[row * width..][..width];
                sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
            }
        }
    }

    fn each(&mut self, operation: impl Fn(f32, f32) -> f32) {
        for (result, (&a, &b)) in self.output.iter_mut().zip(self.left.iter().zip(&self.right)) {
            *result = operation(a, b);
        }
    }
}

#[cfg(test)]
mod tests {
    use rankwise_schema::DType;

    use super::*;

    fn operands(kind: KernelKind) -> Operands {
        let (dims, dtype) = ([2, 3, 1], DType::Float32);
        let kernel = Kernel {
            kind,
            dims,
            dtype,
            tables: 2,
            tables_per_launch: 2,
            uses_triton: false,
            rows: 1,
            width: 3,
            batch: 1,
            bag: 4,
            count: 1,
        };
        Operands { left: vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0], ..Operands::new(&kernel) }
    }

    #[test]
    fn the_kernels_do_their_arithmetic() {
        let mut product = Operands { right: vec![1.0, 10.0, 100.0], ..operands(KernelKind::Gemm) };
        product.run(2);
        assert_eq!(product.output, [321.0, 654.0]);
        let mut bags = operands(KernelKind::EmbLookup);
        bags.run(2);
        assert_eq!(bags.output, [4.0, 8.0, 12.0, 16.0, 20.0, 24.0]);
    }
}
