"""Write pretrained models as ONNX files: `python export_network.py FOLDER NAME...`. It needs PyTorch and the hub."""

import shutil
import sys
from pathlib import Path

# Each model's name on the Hugging Face hub, and which of PyTorch's two exporters writes it, if it has no ONNX file.
MODELS = {
    "ResNet-18": ("timm/resnet18.a1_in1k", "dynamo"),
    "ResNet-50": ("timm/resnet50.a1_in1k", "torchscript"),
    "MobileNetV2": ("timm/mobilenetv2_100.ra_in1k", "torchscript"),
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", None),
    "ViT-S": ("timm/vit_small_patch16_224.augreg_in21k_ft_in1k", "dynamo"),
    "EfficientNet-B0": ("timm/efficientnet_b0.ra_in1k", "dynamo"),
    "DistilBERT": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "torchscript"),
    # Nothing was tuned on these two.
    "ConvNeXt-T": ("timm/convnext_tiny.in12k_ft_in1k", "dynamo"),
    "RoBERTa": ("FacebookAI/roberta-base", "torchscript"),
}


def export(name, path):
    repository, exporter = MODELS[name]
    if exporter is None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), path)
        return
    import torch

    if repository.startswith("timm/"):
        import timm

        model = timm.create_model(f"hf-hub:{repository}", pretrained=True)
        inputs = {"x": torch.zeros(1, 3, 224, 224)}
    else:
        import transformers

        model = transformers.AutoModelForSequenceClassification.from_pretrained(repository)
        inputs = {"input_ids": torch.ones(1, 128, dtype=torch.int64), "attention_mask": torch.arange(128)[None] // 64}
    torch.onnx.export(model.eval(), tuple(inputs.values()), path, input_names=list(inputs), dynamo=exporter == "dynamo")


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names:
        export(name, Path(folder) / f"{name}.onnx")
