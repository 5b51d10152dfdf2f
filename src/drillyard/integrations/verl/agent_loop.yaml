- name: drillyard
  _target_: drillyard.integrations.verl.agent_loop.AgentLoop
