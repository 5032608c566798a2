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
    Volta,
    Turing,
    Ampere,
    Ada,
    Hopper,
    Blackwell,
}

/// Power limits in mW.
#[derive(Debug, Clone, Copy)]
pub struct PowerLimits {
    pub min: u32,
    pub default: u32,
    pub max: u32,
}

/// What a kind of board is and can do. A field that is a `Result` has the error that the driver
/// gives where the board lacks the thing.
#[derive(Debug, Deserialize)]
#[serde(from = "Kind")]
pub struct Model {
    pub name: String,
    pub architecture: Architecture,
    /// The total and reserved memory in MiB, or `None` where memory is shared with the CPU.
    pub memory: Option<(u64, u64)>,
    pub default_app_clocks: Result<Pair, Code>,
    pub max_clocks: Result<Pair, Code>,
    pub idle_clocks: Result<Pair, Code>,
    /// Each memory clock with its graphics clocks, the highest first.
    pub clock_table: Vec<(u32, Vec<u32>)>,
    pub power_limits: Option<PowerLimits>,
    pub fan: bool,
    pub mig: bool,
    pub autoboost: bool,
}

impl Default for Model {
    fn default() -> Self {
        Kind::default().into()
    }
}

impl From<Kind> for Model {
    fn from(kind: Kind) -> Self {
        use Architecture::*;
        let app = |memory, graphics| Ok(Pair { memory, graphics });
        let (unsupported, retired) = (Err(code::NOT_SUPPORTED), Err(code::DEPRECATED));
        match kind {
            Kind::TitanX => Model { autoboost: true, ..Model::new("GeForce GTX TITAN X", Maxwell) }
                .memory(12207, 0)
                .clocks(app(3505, 1000), &[3505, 3304, 810], (135, 1392, 13))
                .watts(150, 250, 275),
            Kind::P400 => Model::new("Quadro P400", Pascal).memory(1998, 0).clocks(
                app(2005, 1227),
                &[2005, 405],
                (139, 1252, 25),
            ),
            Kind::T4 => Model { fan: false, ..Model::new("Tesla T4", Turing) }
                .memory(15360, 870)
                .clocks(app(5001, 585), &[5001, 405], (300, 1590, 15))
                .watts(60, 70, 70),
            Kind::A100 => {
                Model { fan: false, mig: true, ..Model::new("NVIDIA A100-SXM4-80GB", Ampere) }
                    .memory(81920, 870)
                    .clocks(app(1593, 1275), &[1593], (210, 1410, 15))
                    .watts(100, 500, 500)
            }
            Kind::Rtx3090 => Model::new("NVIDIA GeForce RTX 3090", Ampere)
                .memory(24576, 320)
                .clocks(unsupported, &[9751, 9501, 5001, 810, 405], (210, 2100, 15))
                .watts(100, 350, 375),
            Kind::Rtx4000Ada => Model::new("NVIDIA RTX 4000 SFF Ada Generation", Ada)
                .memory(20475, 460)
                .clocks(retired, &[7001, 5001, 810, 405], (210, 3105, 15))
                .watts(30, 70, 70),
            Kind::Gb10 => Model {
                fan: false,
                default_app_clocks: retired,
                ..Model::new("NVIDIA GB10", Blackwell)
            },
        }
    }
}

impl Model {
    /// Returns a board with a fan and nothing else.
    pub fn new(name: &str, architecture: Architecture) -> Self {
        Model {
            name: name.into(),
            architecture,
            memory: None,
            default_app_clocks: Err(code::NOT_SUPPORTED),
            max_clocks: Err(code::NOT_SUPPORTED),
            idle_clocks: Err(code::NOT_SUPPORTED),
            clock_table: Vec::new(),
            power_limits: None,
            fan: true,
            mig: false,
            autoboost: false,
        }
    }

    fn memory(self, total: u64, reserved: u64) -> Self {
        Model { memory: Some((total, reserved)), ..self }
    }

    fn watts(self, min: u32, default: u32, max: u32) -> Self {
        let [min, default, max] = [min, default, max].map(|watts| watts * 1000);
        Model { power_limits: Some(PowerLimits { min, default, max }), ..self }
    }

    /// Gives the model its clocks. The memory clocks are given highest first. The graphics clocks
    /// step down from their highest.
    fn clocks(
        self,
        default_app_clocks: Result<Pair, Code>,
        memory: &[u32],
        (lowest, highest, step): (u32, u32, usize),
    ) -> Self {
        let mut steps: Vec<u32> = (lowest..=highest).rev().step_by(step).collect();
        steps.extend(default_app_clocks.map(|pair| pair.graphics));
        steps.sort_unstable_by(|a, b| b.cmp(a));
        steps.dedup();
        Model {
            default_app_clocks,
            max_clocks: Ok(Pair { memory: memory[0], graphics: highest }),
            clock_table: memory.iter().map(|clock| (*clock, steps.clone())).collect(),
            idle_clocks: Ok(Pair { memory: memory[memory.len() - 1], graphics: lowest }),
            ..self
        }
    }

    pub fn graphics_clocks(&self, memory: u32) -> Option<&[u32]> {
        self.clock_table.iter().find(|(clock, _)| *clock == memory).map(|(_, steps)| &steps[..])
    }
}
