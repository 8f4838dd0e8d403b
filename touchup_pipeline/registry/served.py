"""The code of a registered model. MLflow stores this file, and runs it to load the model."""

import importlib
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext


class ServedEncoder(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        package = context.model_config["package"]
        device, loading, settings, self.decoding = (
            importlib.import_module(f"{package}.{module}")
            for module in (
                "runtime.device",
                "encoders.loading",
                "encoders.settings",
                "encoders.decoding",
            )
        )
        compute = device.ComputeSettings(
            context.model_config["device"], context.model_config["precision"]
        )
        self.encoder = loading.open_encoder(
            settings.EncoderSettings(context.artifacts["encoder"]), compute.resolve()
        )

    def predict(
        self,
        context: PythonModelContext,
        model_input: pd.DataFrame,
        params: dict[str, Any] | None = None,
    ) -> Any:
        rows = pd.DataFrame(model_input)
        if self.encoder.modality == "both":
            pairs = rows.reindex(columns=["text", "image"]).itertuples(index=False)
            return self.encoder.encode([(text, self._image(image)) for text, image in pairs])
        items = rows.iloc[:, 0].tolist() if len(rows) else []
        is_text = self.encoder.modality == "text"
        return self.encoder.encode(items if is_text else map(self._image, items))

    def _image(self, value: Any) -> Any:
        """Text is base64 and never a path, since any server may have put a client's words in it."""
        return self.decoding.from_base64(value) if isinstance(value, str) and value else value


set_model(ServedEncoder())
