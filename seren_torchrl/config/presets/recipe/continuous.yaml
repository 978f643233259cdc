# Any task with continuous actions: SEREN-SAC.
frames: 30_000
warmup_frames: 1000
eval: {interval: 2000}
gate: learned
normalize_rewards: true
exploiter: {members: 3, mask_probability: 0.2, lr: 7.3e-4, tau: 0.02, update_interval: 4, n_steps: 5, temperature: 0.02}
explorer:
  members: 2
  gamma: 0.95
  tau: 0.02
  update_interval: 4
  temperature: 0.05
  adapt_temperature: false
  # With TD3's usual 0.1, the data covers too few actions to train the Explorer's critic.
  action_noise: 0.5
switcher: {gamma: 0.9, tau: 0.02, update_interval: 4, epsilon: 0.02, adapt_temperature: false}
