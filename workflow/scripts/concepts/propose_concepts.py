from dynaprobe.core.store import replace_atomically
from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.concepts.config import ConceptsConfig
from dynaprobe.studies.concepts.proposal import build_requests, propose_vocabulary
from dynaprobe.studies.concepts.sources import ChatServer

with run_job(snakemake) as job:
    profiles, source = job.load_input("profiles"), job.params.source
    address, model, description, free_form = source["server"] or (None, None, "", True)
    config = ConceptsConfig.parse(snakemake.config.get("concepts", {}))
    server = ChatServer.from_options(address, model, config.timeout, config.reply_tokens, free_form)
    prompts = [request.prompt for request in build_requests(profiles, description, free_form)]
    with replace_atomically(snakemake.output.prompt) as temporary_path:
        temporary_path.write_text("\n\n".join(prompts), encoding="utf-8")
    propose_vocabulary(profiles, server, description, bool(source["bundled"])).save(job.output)
