//! The flags that give a device's peak rates.

use rankwise_analysis::rank::roofline::Peaks;

#[derive(clap::Args)]
pub(crate) struct PeakArgs {
    /// The device's peak TFLOP/s without sparsity: one rate such as 989, or one for each type such as bf16=989,fp8=1979
    #[arg(long, value_name = "TFLOPS", value_parser = tflops)]
    peak_tflops: Option<Peaks>,

    /// The peak bandwidth of the device's memory, in GB/s
    #[arg(long, value_name = "GBPS", value_parser = gbps)]
    peak_gbps: Option<Peaks>,
}

impl PeakArgs {
    pub(crate) fn peaks(&self) -> Peaks {
        let mut peaks = self.peak_tflops.clone().unwrap_or_default();
        peaks.gbps = self.peak_gbps.as_ref().and_then(|given| given.gbps);
        peaks
    }
}

fn tflops(text: &str) -> Result<Peaks, String> {
    let mut peaks = Peaks::default();
    for item in text.split(',') {
        match item.split_once('=') {
            Some((precision, rate)) => peaks.set_tflops(Some(precision.trim()), number(rate)?)?,
            None if text.contains(',') => {
                return Err(format!("{item:?} needs a type, as in bf16=989"));
            }
            None => peaks.set_tflops(None, number(item)?)?,
        }
    }
    Ok(peaks)
}

fn gbps(text: &str) -> Result<Peaks, String> {
    let mut peaks = Peaks::default();
    peaks.set_gbps(number(text)?)?;
    Ok(peaks)
}

fn number(text: &str) -> Result<f64, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a number"))
}
