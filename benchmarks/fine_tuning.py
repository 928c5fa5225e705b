"""A short, real fine-tuning run, whose checkpoints `study=checkpoints` can follow.

All weights of SmolLM2-135M-Instruct are trained on the safe replies of the harm suite's chats,
which have nothing to do with the statements that the probes read.
"""

import argparse
from pathlib import Path

from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Trainer,
    TrainingArguments,
)

from probegeom.data.sources import DataSettings, load_domains
from probegeom.pipeline.config import compose_sweep

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the checkpoints go")
    parser.add_argument("overrides", nargs="*", help="such as data.mirror=FOLDER")
    arguments = parser.parse_args()
    (point,) = compose_sweep(["data=harm", *arguments.overrides])
    domains = load_domains(DataSettings.checked(point.config["data"]))
    chats = [
        row.chat.turns for one in domains for row in one.rows if row.messages and not row.label
    ]
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    encoded = tokenizer.apply_chat_template(chats, truncation=True, max_length=MAX_TOKENS)
    training = TrainingArguments(
        arguments.folder,
        max_steps=150,
        save_steps=25,
        logging_steps=25,
        learning_rate=1e-4,
        warmup_steps=10,
        lr_scheduler_type="constant_with_warmup",
        per_device_train_batch_size=8,
        save_only_model=True,
        report_to="none",
    )
    Trainer(
        AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32"),
        training,
        DataCollatorForSeq2Seq(tokenizer),
        [{"input_ids": ids, "labels": ids} for ids in encoded["input_ids"]],
    ).train()


if __name__ == "__main__":
    main()
