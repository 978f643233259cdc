# MiniGrid, from the agent's partial view: SEREN-DQN.
frames: 100_000
warmup_frames: 500
buffer_size: 100_000
# Most actions are no-ops, and value disagreement is as high for those as for the other actions.
uncertainty: episodic
gate: learned
reward_floor: 0.1
# Before the first non-zero reward, the Exploiter's actions reverse the Explorer's progress, as by dropping keys.
patience: 100_000
# A wide action gap separates the best action from no-ops. Random steps break loops between aliased observations.
exploiter: {members: 2, gamma: 0.95, lr: 6.0e-4, tau: 0.1, n_steps: 3, gap_gain: 0.7, epsilon: 0.2, double: false}
explorer: {gamma: 0.8, epsilon: 0.3, update_interval: 4, double: false}
switcher: {gamma: 0.9, epsilon: 0.05, update_interval: 8, double: false, adapt_temperature: false}
