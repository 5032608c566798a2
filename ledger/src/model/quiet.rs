//! Keeping a notice from being repeated.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use common::{Index, Uid};

use super::{News, Notice, Tick};

/// A board that comes and goes, or keeps reporting one fault, is not news again for this long.
const FAULT_QUIET_PERIOD: Duration = Duration::from_secs(600);
/// Many holds on one board can run out together, and one warning does for them.
const ENDING_QUIET_PERIOD: Duration = Duration::from_secs(1);

/// The notices that have been given lately, each with the time until which it is not repeated.
#[derive(Default)]
pub(crate) struct QuietPeriods(HashMap<(Uid, Vec<Index>, Discriminant<News>, u64), Tick>);

impl QuietPeriods {
    pub fn is_news(
        &mut self,
        Notice { user, boards, news }: &Notice,
        now: Tick,
        stops: bool,
    ) -> bool {
        let (detail, period) = match news {
            News::Ending(_) => (0, ENDING_QUIET_PERIOD),
            News::NeighbourOverShare { user } => ((*user).into(), FAULT_QUIET_PERIOD),
            // A warning that comes before a stop is never left out.
            News::OverShare { .. } if !stops => (0, FAULT_QUIET_PERIOD),
            News::Lodged | News::Lost => (0, FAULT_QUIET_PERIOD),
            News::Recovery(action) => (*action as u64, FAULT_QUIET_PERIOD),
            News::Xid { code } => (*code, FAULT_QUIET_PERIOD),
            _ => return true,
        };
        let key = (*user, boards.clone(), discriminant(news), detail);
        self.0.retain(|_, until| now < *until);
        let is_news = !self.0.contains_key(&key);
        self.0.entry(key).or_insert(now + period);
        is_news
    }
}
