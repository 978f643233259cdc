# The studies that study.py runs. Each line of `runs` is a sweep that overrides `settings`. With size=small, `small`
# overrides both. `target` is passed to seren report.
mountain_car:
  description: MountainCarContinuous, where plain SAC learns to stand still.
  settings: env=MountainCarContinuous-v0 frames=20000 seed=range(5)
  runs: ["method=seren,base,intrinsic,random_switch,paper"]
  target: 90

mujoco:
  description: The paper's Figures 3 and 4.
  # On Ant and Walker2d, returns vary more between episodes than between methods, so the last evaluation is long.
  settings: frames=1000000 eval.final_frames=30000 seed=range(5)
  small: frames=100000 seed=range(3)
  runs:
    - env=Ant-v5,HalfCheetah-v5,Walker2d-v5,Reacher-v5 method=seren,base
    - env=HalfCheetah-v5 method=paper,ensemble,intrinsic,random_switch
  target: baseline

minigrid:
  description: The paper's Figure 2, and harder MiniGrid tasks, from the agent's partial view and compass.
  settings: frames=100000 eval.stop_at=0.9 eval.episodes=20 eval.max_steps=50 seed=range(5)
    'env_wrappers=[seren_torchrl.envs.wrappers\:with_compass]'
  runs:
    - env=MiniGrid-Empty-8x8-v0 frames=20000 eval.interval=500 eval.episodes=1 method=seren,base,rnd,paper
    - env=MiniGrid-Empty-16x16-v0 eval.episodes=1 method=seren,base
    - env=MiniGrid-DoorKey-5x5-v0 frames=20000 method=seren,base,rnd,paper
    - env=MiniGrid-DoorKey-6x6-v0 eval.interval=2000 method=seren,base
    # No single ε schedule is best for method=base, so it also runs with a slower one.
    - env=MiniGrid-Empty-16x16-v0 eval.episodes=1 method=base exploiter.epsilon_frames=20000
    - env=MiniGrid-DoorKey-5x5-v0 frames=20000 method=base exploiter.epsilon_frames=20000
    - env=MiniGrid-DoorKey-6x6-v0 eval.interval=2000 method=base exploiter.epsilon_frames=20000
    - env=MiniGrid-FourRooms-v0,MiniGrid-MultiRoom-N4-S5-v0 eval.interval=20000 eval.episodes=100 eval.max_steps=120
      method=seren,base
  target: 0.9

deep_sea:
  description: Deep Sea 10, 20 and 30, until it is solved or for 100 episodes per row of the grid.
  settings: env=DeepSea-v0 env_kwargs.mapping_seed=${seed} eval.episodes=1 eval.stop_at=0.985 seed=range(5)
    method=seren,bootstrapped,paper,base
  runs:
    - env_kwargs.size=10 frames=10000 eval.interval=100
    - env_kwargs.size=20 frames=40000 eval.interval=400
    - env_kwargs.size=30 frames=90000 eval.interval=600
  target: 0.985

deep_sea_50:
  description: Deep Sea 50, for up to 5,000 episodes. It runs one job at a time, as each takes 6 GB of memory and 10 GB of disk.
  settings: env=DeepSea-v0 env_kwargs.size=50 env_kwargs.mapping_seed=${seed} frames=250000 eval.interval=1000
    eval.episodes=1 eval.stop_at=0.985 seed=range(5) jobs=1
  runs: ["method=seren"]
  target: 0.985

deep_sea_time:
  description: The seconds until Deep Sea 20 is solved. Run it with jobs=1 on an idle machine.
  settings: env=DeepSea-v0 env_kwargs.size=20 env_kwargs.mapping_seed=${seed} frames=40000 eval.interval=400
    eval.episodes=1 eval.stop_at=0.985 seed=range(5)
  runs: ["method=seren,bootstrapped"]
  target: 0.985

deep_sea_rewards:
  description: Deep Sea 14 unchanged, with noisy rewards off the best path, and with a decoy reward.
  settings: &deep_sea env=DeepSea-v0 env_kwargs.mapping_seed=${seed} frames=11200 eval.interval=700 seed=range(5)
  runs: ["method=seren,base", env_kwargs.noise=0.1 seed=range(3), env_kwargs.decoy=0.1 seed=range(3)]
  target: 0.985

reward_scale:
  description: Rewards multiplied by 100 and by 0.01, with unchanged settings.
  settings: seed=range(3)
    'env_wrappers=[{seren_torchrl.envs.wrappers\:scale_rewards:{factor:100}}],[{seren_torchrl.envs.wrappers\:scale_rewards:{factor:0.01}}]'
  runs:
    - env=MountainCarContinuous-v0 frames=20000
    - env=DeepSea-v0 env_kwargs.mapping_seed=${seed} frames=11200 eval.interval=700

deep_sea_ablation:
  description: Deep Sea 14 without one part of the default at a time, and with the other gates.
  settings: *deep_sea
  runs:
    - gate=value_gap,learned,stochastic
    - rewards=fresh,stored
    - calibrate=false
    - cost=fixed
    - exploiter.prior_scale=0
    - exploiter.members=3
    - exploiter.mask_probability=0.2
    - explorer.lr=1e-3 explorer.tau=0.05
    - explorer.gamma=0.8
    - exploiter.dueling=true explorer.dueling=true explorer.double=true
    - method=paper
    # These defaults give no gain on the plain task, and exist for noisy rewards.
    - env_kwargs.noise=0.1 exploiter.members=5,3
    - env_kwargs.noise=0.1 exploiter.prior_scale=0
    - env_kwargs.noise=0.1 exploiter.mask_probability=0.2
    - env_kwargs.noise=0.1 explorer.lr=1e-3 explorer.tau=0.05
    - env_kwargs.noise=0.1 explorer.gamma=0.8
  target: 0.985

mountain_car_ablation:
  description: The same on MountainCarContinuous.
  settings: &mountain_car env=MountainCarContinuous-v0 frames=20000 seed=range(5)
  runs:
    - gate=value_gap,learned,stochastic
    - rewards=fresh,stored
    - calibrate=false
    - cost=fixed
    - normalize_rewards=false
    - exploiter.n_steps=1
    - exploiter.temperature=1
    - exploiter.pessimistic_actor=true
    - explorer.lr=1e-4
    - explorer.temperature=1 explorer.adapt_temperature=true explorer.backup_entropy=true
    # The paper's own warm-up is half of this run, so it also gets the default's, with its networks and updates.
    - method=paper warmup_frames=1000 exploiter.update_interval=4 exploiter.hidden=[64,64] explorer.hidden=[64,64]
      exploiter.batch_size=64 explorer.batch_size=64 switcher.batch_size=64
  target: 90

explorer_discount:
  description: The paper's Table 1. It needs the pybullet extra.
  settings: explorer.gamma=0.1,0.6,0.98 frames=1000000 seed=range(5)
  small: frames=20000 seed=range(3)
  runs:
    - env=MountainCarContinuous-v0 frames=20000
    - env=pybullet_envs_gymnasium:ReacherBulletEnv-v0 recipe=mujoco

deep_sea_sources:
  description: The uncertainty sources on Deep Sea 14.
  settings: *deep_sea
  runs: ["uncertainty=value,counts,episodic,rnd,dynamics,latent"]
  target: 0.985

mountain_car_sources:
  description: The uncertainty sources, and TD3, on MountainCarContinuous.
  settings: *mountain_car
  runs: ["uncertainty=value,rnd,dynamics,latent", "learner=td3 method=seren,base"]
  target: 90
