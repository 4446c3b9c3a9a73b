import pytest

from flowdrift.errors import SettingsError
from flowdrift.settings.loading import load_settings
from tests.conftest import ROOT


@pytest.fixture
def load(tmp_path):
    def write_and_load(text):
        (tmp_path / "settings.toml").write_text(text)
        return load_settings(tmp_path / "settings.toml")

    return write_and_load


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[nightly]\nlatenes_hours = 3", "Did you mean nightly.lateness_hours?"),
        ("lateness_hours = 3", "Did you mean nightly.lateness_hours?"),
        ("[nigthly]\nlateness_hours = 3", "Did you mean nightly?"),
        ("[[ingest.sources]]\npath = 'a'\nsenor = 'b'", "Did you mean ingest.sources.sensor?"),
        ("[[ingest.sources]]\nsensor = 'b'", "ingest.sources.path is missing"),
        ("[nightly]\nlateness_hours = -1", "nightly.lateness_hours is -1, but it should be"),
        ("time_zone = 'Mars/Olympus'", "should be a zone name"),
        ("warehouse = tables", "not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(load, text, complaint):
    with pytest.raises(SettingsError) as refusal:
        load(text)
    assert complaint in str(refusal.value)


def test_paths_are_relative_to_the_file_and_urls_stay(load, tmp_path):
    settings = load(
        "\ufeffwarehouse = 's3a://bucket/w'\r\n[[ingest.sources]]\r\npath = 'taps/north'\r\n"
    )
    assert settings.warehouse == "s3a://bucket/w"
    assert settings.ingest.sources[0].path == str(tmp_path / "taps/north")


def test_spark_properties_may_be_written_without_quotes(load):
    settings = load("[spark.conf]\nspark.ui.enabled = true\n'spark.task.cpus' = 2")
    assert settings.spark.conf == {"spark.ui.enabled": "true", "spark.task.cpus": "2"}


def test_the_shipped_settings_name_the_shipped_rules():
    assert load_settings(ROOT / "conf/flowdrift.toml").label.rules == str(
        ROOT / "conf/name_rules.csv"
    )
