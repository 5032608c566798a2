//! NVML's calls and return codes.

use serde::Deserialize;

/// An `nvmlReturn_t` other than success.
pub type Code = u32;
pub type Result<T> = std::result::Result<T, Code>;

pub mod code {
    use super::Code;

    pub const UNINITIALIZED: Code = 1;
    pub const INVALID_ARGUMENT: Code = 2;
    pub const NOT_SUPPORTED: Code = 3;
    pub const NO_PERMISSION: Code = 4;
    pub const NOT_FOUND: Code = 6;
    pub const INSUFFICIENT_SIZE: Code = 7;
    pub const DRIVER_NOT_LOADED: Code = 9;
    pub const TIMEOUT: Code = 10;
    pub const FUNCTION_NOT_FOUND: Code = 13;
    pub const GPU_IS_LOST: Code = 15;
    pub const RESET_REQUIRED: Code = 16;
    pub const OPERATING_SYSTEM: Code = 17;
    pub const LIB_RM_VERSION_MISMATCH: Code = 18;
    pub const ARGUMENT_VERSION_MISMATCH: Code = 25;
    pub const DEPRECATED: Code = 26;
    pub const UNKNOWN: Code = 999;
}

/// A function of `nvml.h`, less its `nvmlDevice` prefix and its version suffix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Call {
    GetHandleByIndex,
    GetIndex,
    GetName,
    GetCudaComputeCapability,
    GetUUID,
    GetPciInfo,
    GetMinorNumber,
    GetMemoryInfo,
    GetUtilizationRates,
    GetFanSpeed,
    GetTemperature,
    GetPowerUsage,
    GetClockInfo,
    GetMaxClockInfo,
    GetApplicationsClock,
    GetDefaultApplicationsClock,
    GetSupportedMemoryClocks,
    GetSupportedGraphicsClocks,
    GetPowerManagementLimit,
    GetPowerManagementDefaultLimit,
    GetPowerManagementLimitConstraints,
    GetPersistenceMode,
    GetAutoBoostedClocksEnabled,
    GetNumaNodeId,
    GetFieldValues,
    GetMigMode,
    GetMaxMigDeviceCount,
    GetMigDeviceHandleByIndex,
    GetGpuInstanceId,
    GetComputeInstanceId,
    RegisterEvents,
    GetP2PStatus,
    GetTopologyCommonAncestor,
    GetComputeRunningProcesses,
    GetGraphicsRunningProcesses,
    GetMPSComputeRunningProcesses,
    GetProcessUtilization,
    GetMemoryLimits,
    SetMemoryLimits,
    SetApplicationsClocks,
    ResetApplicationsClocks,
    SetGpuLockedClocks,
    ResetGpuLockedClocks,
    SetMemoryLockedClocks,
    ResetMemoryLockedClocks,
    SetPowerManagementLimit,
    SetPersistenceMode,
    SetDefaultAutoBoostedClocksEnabled,
}

impl Call {
    /// Returns whether the call is about application clocks, which NVML 13 deprecates.
    pub fn is_application_clock(self) -> bool {
        use Call::*;
        matches!(
            self,
            GetApplicationsClock
                | GetDefaultApplicationsClock
                | SetApplicationsClocks
                | ResetApplicationsClocks
        )
    }
}
