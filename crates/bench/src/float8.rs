//! The two 8-bit floats of NCCL and PyTorch.

use rankwise_schema::DType;

const NAN: u8 = 0x7f;

/// A layout of one sign bit, an exponent and a fraction. Infinities are read as NaN.
#[derive(Clone, Copy)]
pub(crate) struct Float8 {
    fraction_bits: i32,
    /// The exponent of the smallest normal number, which the subnormal ones share.
    least_exponent: i32,
    largest: f32,
}

impl Float8 {
    /// `None` for a type of another width.
    pub(crate) fn of(dtype: DType) -> Option<Self> {
        match dtype {
            DType::Float8E4M3 => {
                Some(Self { fraction_bits: 3, least_exponent: -6, largest: 448.0 })
            }
            DType::Float8E5M2 => {
                Some(Self { fraction_bits: 2, least_exponent: -14, largest: 57344.0 })
            }
            _ => None,
        }
    }

    pub(crate) fn decode(self, byte: u8) -> f32 {
        let code = i32::from(byte & 0x7f);
        let doublings = ((code >> self.fraction_bits) - 1).max(0);
        let steps = code - (doublings << self.fraction_bits);
        let size =
            steps as f32 * power_of_two(self.least_exponent + doublings - self.fraction_bits);
        match (size > self.largest, byte >> 7) {
            (true, _) => f32::NAN,
            (false, 0) => size,
            (false, _) => -size,
        }
    }

    /// Rounds to the nearest, with ties to even. What is too large becomes the largest, as in NCCL.
    pub(crate) fn encode(self, value: f32) -> u8 {
        let size = value.abs().min(self.largest);
        let exponent = ((size.to_bits() >> 23) as i32 - 127).max(self.least_exponent);
        let steps = (size * power_of_two(self.fraction_bits - exponent)).round_ties_even() as i32;
        let code = ((exponent - self.least_exponent) << self.fraction_bits) + steps;
        if value.is_nan() { NAN } else { u8::from(value.is_sign_negative()) << 7 | code as u8 }
    }
}

fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn the_codes_mean_what_the_formats_define() {
        let [e4m3, e5m2] = [DType::Float8E4M3, DType::Float8E5M2].map(|it| Float8::of(it).unwrap());
        // E5M2 is the upper half of a float16.
        for byte in 0..=u8::MAX {
            let half = f16::from_bits(u16::from(byte) << 8).to_f32();
            assert!(e5m2.decode(byte) == half || !half.is_finite() && e5m2.decode(byte).is_nan());
        }
        assert_eq!(
            [0x01, 0x08, 0x38, 0xfe].map(|byte| e4m3.decode(byte)),
            [1.0 / 512.0, 1.0 / 64.0, 1.0, -448.0]
        );
        for format in [e4m3, e5m2] {
            for byte in (0..NAN).filter(|&byte| !format.decode(byte + 1).is_nan()) {
                let [value, next] = [byte, byte + 1].map(|byte| format.decode(byte));
                assert_eq!([format.encode(value), format.encode(-value)], [byte, byte | 0x80]);
                assert_eq!(format.encode(f32::midpoint(value, next)), byte + byte % 2);
            }
            assert_eq!(format.decode(format.encode(1e9)), format.largest);
        }
    }
}
