headrace_layer(engine
  SOURCES benchmark.cpp engine.cpp job.cpp loaded_model.cpp memory_plan.cpp scheduler.cpp
  USES base checkpoint backend model)
