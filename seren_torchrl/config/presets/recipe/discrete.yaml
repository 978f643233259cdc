# Any task with discrete actions: SEREN-DQN.
frames: 30_000
warmup_frames: 100
gate: value_gap
reward_floor: 0.1
# With bootstrap masks, members never stop disagreeing about a noisy reward. With priors alone, they converge.
exploiter: {members: 5, prior_scale: 3.0}
# The uncertainty changes with every episode, so the Explorer has no target network, which would lag behind it.
explorer: {gamma: 0.95, lr: 3.0e-3, tau: 1, epsilon: 0.01, double: false}
switcher: {gamma: 0.95, epsilon: 0.01, double: false, adapt_temperature: false}
