//! The narrow floats that JSON.SET's FPHA asks for, and that Redis 8.8 stores arrays in.
//!
//! A document has only doubles. For a narrow float it has the short decimal that stands for it.

#[derive(Clone, Copy)]
pub enum Precision {
    Bf16,
    Fp16,
    Fp32,
    Fp64,
}

impl Precision {
    pub const NAMES: [(&str, Self); 4] =
        [("BF16", Self::Bf16), ("FP16", Self::Fp16), ("FP32", Self::Fp32), ("FP64", Self::Fp64)];

    /// The bits of its fraction, and its greatest exponent.
    fn shape(self) -> (i32, i32) {
        match self {
            Self::Bf16 => (7, 127),
            Self::Fp16 => (10, 15),
            Self::Fp32 => (23, 127),
            Self::Fp64 => (52, 1023),
        }
    }

    /// The nearest number that it can hold, unless `number` is out of its range.
    fn round(self, number: f64) -> Option<f64> {
        let (fraction_bits, max_exponent) = self.shape();
        let exponent = (number.to_bits() >> 52 & 0x7ff) as i32 - 1023;
        let unit = 2f64.powi(exponent.max(1 - max_exponent) - fraction_bits);
        let rounded = (number / unit).round_ties_even() * unit;
        (rounded.abs() < 2f64.powi(max_exponent + 1)).then_some(rounded)
    }

    /// What a document holds for `number`. `None` if that is out of range.
    pub(crate) fn narrow(self, number: f64) -> Option<f64> {
        if let Self::Fp64 = self {
            return number.is_finite().then_some(number);
        }
        let (exact, mut text) = (self.round(number)?, ryu::Buffer::new());
        // Redis also chooses a narrow float by itself for a number such as 300.25, which fits.
        if text.format_finite(exact).len() <= 9 {
            return Some(exact);
        }
        if let Self::Fp32 = self {
            return text.format_finite(exact as f32).parse().ok();
        }
        let decimals = (0..5).filter_map(|places| format!("{exact:.places$e}").parse().ok());
        decimals.chain([exact]).find(|&decimal| self.round(decimal) == Some(exact))
    }

    /// The number with these bits.
    pub(crate) fn decode(self, bits: u64) -> f64 {
        match self {
            Self::Bf16 => f32::from_bits((bits as u32) << 16).into(),
            Self::Fp32 => f32::from_bits(bits as u32).into(),
            Self::Fp64 => f64::from_bits(bits),
            Self::Fp16 => {
                let (exponent, fraction) = ((bits >> 10 & 31) as i32, (bits & 1023) as f64);
                let magnitude = match exponent {
                    0 => fraction * 2f64.powi(-24),
                    31 => f64::INFINITY,
                    _ => (1024.0 + fraction) * 2f64.powi(exponent - 25),
                };
                if bits >> 15 == 0 { magnitude } else { -magnitude }
            }
        }
    }
}
