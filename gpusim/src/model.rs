//! What each kind of board is and can do.
//!
//! Memory sizes, default and maximum clocks, power limits and missing features are recorded
//! figures, mostly from the `nvidia-smi` captures in Telegraf's test data. The rest is made up to
//! fit them: the steps between clocks, reserved memory (but the Ada's) and all of the GB10 but
//! its lack of a memory reading.

use serde::{Deserialize, Serialize};

use crate::call::{Code, code};

/// Clocks in MHz.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pair {
    pub memory: u32,
    pub graphics: u32,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub enum Kind {
    #[default]
    #[serde(rename = "titan-x")]
    TitanX,
    #[serde(rename = "p400")]
    P400,
    #[serde(rename = "t4")]
    T4,
    #[serde(rename = "a100")]
    A100,
    #[serde(rename = "rtx-3090")]
    Rtx3090,
    #[serde(rename = "rtx-4000-ada")]
    Rtx4000Ada,
    #[serde(rename = "gb10")]
    Gb10,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Architecture {
    Maxwell,
    Pascal,
    Turing,
    Ampere,
    Ada,
    Blackwell,
}

/// Power limits in W.
#[derive(Debug, Clone, Copy)]
pub struct Watts {
    pub min: u32,
    pub default: u32,
    pub max: u32,
}

#[derive(Debug)]
pub struct Model {
    pub name: &'static str,
    pub architecture: Architecture,
    /// Total and reserved MiB; `None` where memory is shared with the CPU.
    pub memory: Option<(u64, u64)>,
    /// Or the error that the driver gives in their place.
    pub default_app_clocks: Result<Pair, Code>,
    /// Highest first.
    pub memory_clocks: &'static [u32],
    /// Lowest, highest, and the step down from the highest.
    pub graphics_clocks: (u32, u32, usize),
    pub watts: Option<Watts>,
    pub fan: bool,
    pub mig: bool,
}

const fn app(memory: u32, graphics: u32) -> Result<Pair, Code> {
    Ok(Pair { memory, graphics })
}

const fn watts(min: u32, default: u32, max: u32) -> Option<Watts> {
    Some(Watts { min, default, max })
}

const TITAN_X: Model = Model {
    name: "GeForce GTX TITAN X",
    architecture: Architecture::Maxwell,
    memory: Some((12207, 0)),
    default_app_clocks: app(3505, 1000),
    memory_clocks: &[3505, 3304, 810],
    graphics_clocks: (135, 1392, 13),
    watts: watts(150, 250, 275),
    fan: true,
    mig: false,
};

const P400: Model = Model {
    name: "Quadro P400",
    architecture: Architecture::Pascal,
    memory: Some((1998, 0)),
    default_app_clocks: app(2005, 1227),
    memory_clocks: &[2005, 405],
    graphics_clocks: (139, 1252, 25),
    watts: None,
    ..TITAN_X
};

const T4: Model = Model {
    name: "Tesla T4",
    architecture: Architecture::Turing,
    memory: Some((15360, 870)),
    default_app_clocks: app(5001, 585),
    memory_clocks: &[5001, 405],
    graphics_clocks: (300, 1590, 15),
    watts: watts(60, 70, 70),
    fan: false,
    mig: false,
};

const A100: Model = Model {
    name: "NVIDIA A100-SXM4-80GB",
    architecture: Architecture::Ampere,
    memory: Some((81920, 870)),
    default_app_clocks: app(1593, 1275),
    memory_clocks: &[1593],
    graphics_clocks: (210, 1410, 15),
    watts: watts(100, 500, 500),
    fan: false,
    mig: true,
};

const RTX_3090: Model = Model {
    name: "NVIDIA GeForce RTX 3090",
    architecture: Architecture::Ampere,
    memory: Some((24576, 320)),
    default_app_clocks: Err(code::NOT_SUPPORTED),
    memory_clocks: &[9751, 9501, 5001, 810, 405],
    graphics_clocks: (210, 2100, 15),
    watts: watts(100, 350, 375),
    ..TITAN_X
};

const RTX_4000_ADA: Model = Model {
    name: "NVIDIA RTX 4000 SFF Ada Generation",
    architecture: Architecture::Ada,
    memory: Some((20475, 460)),
    default_app_clocks: Err(code::DEPRECATED),
    memory_clocks: &[7001, 5001, 810, 405],
    graphics_clocks: (210, 3105, 15),
    watts: watts(30, 70, 70),
    ..TITAN_X
};

const GB10: Model = Model {
    name: "NVIDIA GB10",
    architecture: Architecture::Blackwell,
    memory: None,
    default_app_clocks: Err(code::DEPRECATED),
    memory_clocks: &[],
    graphics_clocks: (210, 3000, 15),
    watts: None,
    fan: false,
    mig: false,
};

impl Kind {
    pub fn model(self) -> &'static Model {
        match self {
            Kind::TitanX => &TITAN_X,
            Kind::P400 => &P400,
            Kind::T4 => &T4,
            Kind::A100 => &A100,
            Kind::Rtx3090 => &RTX_3090,
            Kind::Rtx4000Ada => &RTX_4000_ADA,
            Kind::Gb10 => &GB10,
        }
    }
}

impl Model {
    /// Highest first, as the driver lists them.
    pub fn graphics_steps(&self) -> Vec<u32> {
        let (lowest, highest, step) = self.graphics_clocks;
        let mut steps: Vec<u32> = (lowest..=highest).rev().step_by(step).collect();
        steps.extend(self.default_app_clocks.map(|pair| pair.graphics));
        steps.sort_unstable_by(|a, b| b.cmp(a));
        steps.dedup();
        steps
    }
}
