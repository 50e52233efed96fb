//! Exponential backoff with jitter between connection attempts.
//!
//! Each delay is uniformly random between zero and a ceiling that doubles. This spreads out the reconnects of a fleet
//! after its controller restarts.

use std::time::Duration;

use lastrites_protocol::link::backoff_cap;

const FIRST_CEILING: Duration = Duration::from_millis(500);

pub(super) struct Backoff {
    ceiling: Duration,
}

impl Backoff {
    pub(super) fn new() -> Self {
        Self { ceiling: FIRST_CEILING }
    }

    pub(super) fn next(&mut self, random: u16) -> Duration {
        let delay = self.ceiling * random.into() / u16::MAX.into();
        self.ceiling = (self.ceiling * 2).min(backoff_cap());
        delay
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn each_delay_is_a_random_fraction_of_a_ceiling_that_doubles_up_to_the_cap(
            draws in prop::collection::vec(any::<u16>(), 1..100),
        ) {
            let mut backoff = Backoff::new();
            for (failures, draw) in (0..).zip(draws) {
                let ceiling = (0.5 * 2f64.powi(failures)).min(30.0);
                let delay = backoff.next(draw);
                prop_assert!(delay <= backoff_cap());
                prop_assert!((delay.as_secs_f64() - ceiling * f64::from(draw) / 65535.0).abs() < 1e-6);
            }
        }
    }
}
