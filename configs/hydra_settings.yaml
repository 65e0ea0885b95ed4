# The run folder is ours, so Hydra writes nothing there.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${sweep_notes:}
    subdir: .
  callbacks:
    sweeper_defaults:
      _target_: ranking.cli.multirun.SweeperDefaults
