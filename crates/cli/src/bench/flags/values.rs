//! Reads the values of flags.

use rankwise_schema::{DType, ReduceOp};

/// A list in one flag's value. It has its own type because clap would take a `Vec` for many values.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct List<T>(pub(super) Vec<T>);

/// The longest range of ranks; a longer one names ranks that no job has.
const MOST_RANKS: usize = 1 << 20;

/// Bytes, as in `512`, `1k`, `1.5M` or `2GiB`. The suffixes are powers of 1024 in both tools.
pub(super) fn size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let digits = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power = match &lower[digits.len()..] {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(1),
        "m" | "mb" | "mib" => Some(2),
        "g" | "gb" | "gib" => Some(3),
        "t" | "tb" | "tib" => Some(4),
        _ => None,
    };
    match (digits.trim_end().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 && (power > 0 || number.fract() == 0.0) => {
            Ok((number * 1024_f64.powi(power)) as u64)
        }
        _ => Err("expected a size such as 512, 1k, 1.5M or 2G".into()),
    }
}

/// `a,b` or the inclusive `a:b` or `a-b`.
pub(super) fn ranks(text: &str) -> Result<List<usize>, String> {
    let range = |item: &str| {
        let (first, last) = item.split_once([':', '-']).unwrap_or((item, item));
        let (first, last): (usize, usize) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (first <= last && last < MOST_RANKS).then_some(first..=last)
    };
    let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
    let ranges = ranges.ok_or("expected ranks such as 0,2 or the range 1:3")?;
    Ok(List(ranges.into_iter().flatten().collect()))
}

/// Groups of ranks as PARAM writes them: `[0,1]`, or several such as `[0,1][2,3]`.
pub(super) fn groups(text: &str) -> Result<List<Vec<usize>>, String> {
    let lists = text.split(']').map(|list| list.trim_matches(['[', ',', ' ']));
    let groups = lists.filter(|list| !list.is_empty()).map(|list| ranks(list).ok().map(|it| it.0));
    let groups = groups.collect::<Option<Vec<_>>>().filter(|groups| !groups.is_empty());
    groups.map(List).ok_or("expected groups of ranks, such as [0,1] or [0:3][4:7]".into())
}

/// A root, or `None` for each rank in turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct Root(pub(super) Option<usize>);

pub(super) fn root(text: &str) -> Result<Root, String> {
    match text {
        "all" => Ok(Root(None)),
        _ => text.parse().map(|root| Root(Some(root))).map_err(|_| "expected a rank or all".into()),
    }
}

pub(super) fn dtypes(text: &str) -> Result<List<DType>, String> {
    use DType::*;
    // In nccl-tests' order.
    let all = [Int8, UInt8, Int32, UInt32, Int64, UInt64, Float16, Float32, Float64, BFloat16];
    list(text, &all, dtype)
}

pub(super) fn dtype(name: &str) -> Result<DType, String> {
    DType::from_benchmark_name(name).ok_or_else(|| {
        let names: Vec<_> = DType::ALL.iter().map(|dtype| dtype.name()).collect();
        format!("the types are {}, f8e4m3 and f8e5m2", names.join(", "))
    })
}

/// `512-256-64`, as DLRM writes its layers and tables.
pub(super) fn widths(text: &str) -> Result<List<usize>, &'static str> {
    let widths: Result<_, _> = text.split('-').map(|width| width.trim().parse()).collect();
    widths.map(List).map_err(|_| "expected numbers joined by dashes, such as 512-256-64")
}

pub(super) fn ops(text: &str) -> Result<List<ReduceOp>, String> {
    use ReduceOp::*;
    list(text, &[Sum, Prod, Max, Min, Avg], |name| {
        ReduceOp::from_benchmark_name(&name.to_ascii_lowercase()).ok_or_else(|| {
            let names: Vec<_> = ReduceOp::ALL.iter().map(|op| op.name()).collect();
            format!("the operators are {} and mulsum", names.join(", "))
        })
    })
}

fn list<T: Clone>(
    text: &str,
    all: &[T],
    item: impl Fn(&str) -> Result<T, String>,
) -> Result<List<T>, String> {
    match text {
        "all" => Ok(List(all.to_vec())),
        _ => text.split(',').map(|name| item(name.trim())).collect::<Result<_, _>>().map(List),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_either_tools_spelling() {
        let sizes =
            ["8", "1k", "1K", "1.5M", "256M", "2GiB", "4 kB"].map(|text| size(text).unwrap());
        assert_eq!(sizes, [8, 1024, 1024, 1_572_864, 256 << 20, 2 << 30, 4096]);
        for text in ["", "k", "-1", "1.5", "1x", "nan", "inf", "1,000"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn ranges_of_ranks_include_their_end() {
        assert_eq!(ranks("0,2:4").unwrap().0, [0, 2, 3, 4]);
        assert!(ranks("3:1").is_err() && ranks("0:99999999999").is_err() && ranks("").is_err());
    }
}
