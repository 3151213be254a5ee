"""The settings of `run` that `export` takes too: those that affect the exported readings."""

EXPORT_SETTINGS = (
    *("task", "horizon", "repeats", "seed", "limit"),
    *("set_b", "rounds", "report_top", "position_error_m"),
    *("noise_db", "noise_floor_dbm", "transmit_dbm", "thermal_dbm", "snr_db"),
    *("report_step_db", "detect_dbm", "calibration", "impairment"),
)
