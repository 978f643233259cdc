# Any other task with images: SEREN-DQN or SEREN-SAC on one convolutional encoder.
frames: 100_000
warmup_frames: 1000
round_frames: 8
buffer_size: 100_000
eval: {interval: 5000}
precision: auto
augment: {intensity: 0.05}
gate: learned
reward_floor: 0.1
exploiter:
  <<: &learner {hidden: [256], dueling: true, lr: 3.0e-4, max_grad_norm: 10, tau: 0.02, batch_size: 32}
  members: 3
  mask_probability: 0.2
  n_steps: 3
explorer: {<<: *learner, gamma: 0.8, update_interval: 8, epsilon: 0.1, temperature: 0.05, adapt_temperature: false}
switcher: {<<: *learner, hidden: [64], gamma: 0.8, update_interval: 8, epsilon: 0.01, adapt_temperature: false}
