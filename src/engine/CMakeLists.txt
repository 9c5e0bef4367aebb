headrace_layer(engine
  SOURCES
    benchmark.cpp
    draft_benchmark.cpp
    drafting/copy_drafter.cpp
    drafting/head_drafter.cpp
    drafting/shortlist.cpp
    drafting/speculator.cpp
    drafting/step_costs.cpp
    engine.cpp
    job.cpp
    loaded_model.cpp
    memory_plan.cpp
    prompt_pass.cpp
    reply_round.cpp
    scheduler.cpp
  USES base checkpoint backend model)
