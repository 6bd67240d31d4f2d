"""The server simulation and `decode` beside tokenizers 1.x. This process only prepares the inputs."""

from . import environment, tokenizers1_worker, vocabularies
from .server_cases import create_server_cases


def run_benchmarks(vocabulary_names):
    cases_by_path = {
        vocabularies.load_tokenizers(name).json_path: create_server_cases(name) for name in vocabulary_names
    }
    return environment.call_in_environment(tokenizers1_worker.measure_cases, cases_by_path)
