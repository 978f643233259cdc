# Gymnasium's MuJoCo tasks: SEREN-SAC with the sizes and the Exploiter of the paper's Table 2, without bootstrap masks.
frames: 1_000_000
warmup_frames: 5000
round_frames: 8
buffer_size: 1_000_000
eval: {interval: 5000}
precision: auto
normalize_observations: false
gate: stochastic
exploiter:
  hidden: [256, 256]
  members: 3
  mask_probability: 0
  gamma: 0.98
  lr: 7.3e-4
  tau: 0.02
  batch_size: 256
  update_interval: 1
  temperature: 1.0
explorer:
  hidden: [256, 256]
  members: 2
  gamma: 0.9
  tau: 0.02
  batch_size: 256
  update_interval: 8
  temperature: 0.05
  adapt_temperature: false
  # An Explorer that maximizes only uncertainty terminates Ant's episodes early, so the Exploiter gets no long ones.
  task_weight: 1
switcher: {gamma: 0.9, tau: 0.02, batch_size: 128, update_interval: 8, epsilon: 0.02, adapt_temperature: false}
