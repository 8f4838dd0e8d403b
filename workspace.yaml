load_from:
  - python_module:
      module_name: touchup_pipeline.definitions
      location_name: touchup
