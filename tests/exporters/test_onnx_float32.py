def test_export_recreates_a_deleted_onnx_file_and_model_card(run_cli, model_directory):
    expected = (model_directory / "model.onnx").read_bytes()
    (model_directory / "model.onnx").unlink()
    (model_directory / "README.md").unlink()
    status, _, _ = run_cli("export", model_directory)
    assert status == 0
    assert (model_directory / "model.onnx").read_bytes() == expected
    assert (model_directory / "README.md").is_file()
