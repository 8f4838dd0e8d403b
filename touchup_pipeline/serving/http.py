"""The HTTP service."""

import asyncio
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from fastapi_offline import FastAPIOffline
from msgspec.json import encode
from msgspec.structs import asdict
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect

from touchup_pipeline.encoders.decoding import from_base64, thumbnail
from touchup_pipeline.errors import ImageError, QueryError, UnknownItemError
from touchup_pipeline.serving.follower import Follower
from touchup_pipeline.serving.recommender import Answer, RegisteredRecommender
from touchup_pipeline.serving.request import (
    REQUEST_BODY_SCHEMA,
    RecommendRequest,
    parse_request,
)

MAX_BODY_BYTES = 16 * 2**20
MAX_INLINE_BODY_BYTES = 1_024
"""Up to this size, a look-up of one id takes less time than switching to a worker thread."""
BODY_TIMEOUT_SECONDS = 60
SHUTDOWN_TIMEOUT_SECONDS = 5
SEARCH_RESULTS, THUMBNAIL_PIXELS = 24, 256
LOOPBACK_NAMES = ["localhost", "127.0.0.1", "[::1]"]


def create_server(app: FastAPI) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS)
    )


def create_app(follower: Follower, host_names: list[str] | None = None) -> FastAPI:
    """With `host_names`, other `Host` headers are refused, so that no web page can pose as one."""
    app = FastAPIOffline(
        title=f"touchup: {follower.name}", version=version("touchup-pipeline"), redoc_url=None
    )
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    if host_names:
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=host_names)
    for error in (QueryError, ImageError, RequestValidationError):
        app.add_exception_handler(error, _build_error_response)

    @app.post(
        "/recommend", response_model=Answer, openapi_extra={"requestBody": REQUEST_BODY_SCHEMA}
    )
    async def recommend(request: Request) -> Response:
        """List the items that go with an item, a basket, a new text or a new image."""
        body = await _read_json_body(request)
        query = parse_request(body)
        if len(body) <= MAX_INLINE_BODY_BYTES and query.ids and len(query.ids) == 1:
            return _run_query(follower.current, query)
        return await run_in_threadpool(_run_query, follower.current, query)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """The version being served. `registry_error` says why it may be out of date."""
        current = follower.current
        return {
            "status": "ok",
            "model_uri": current.model_uri,
            "items": len(current.index.items),
            "modality": current.index.modality,
            "registry_error": follower.problem,
        }

    @app.get("/items", response_model=list[dict[str, Any]])
    def items(q: Annotated[str, Query(max_length=200)] = "") -> Response:
        """Search the catalog for an id, or for words. `attributes` has the exposed columns."""
        recommender = follower.current
        rows = recommender.index.items.search_rows(q, SEARCH_RESULTS)
        matches = [
            {**item, "attributes": recommender.filters.get_attributes(row)}
            for row, item in zip(rows, recommender.index.items.at(rows), strict=True)
        ]
        return Response(encode(matches), media_type="application/json")

    @app.get("/image", response_class=Response)
    def image(id: str) -> Response:
        """A small JPEG of an item's image, if that is a file on this machine."""
        index = follower.current.index
        found = index.items.at([row for row in index.items.rows_of([id]).tolist() if row >= 0])
        path = found[0]["image"] if found and index.shows_images else None
        if not (path and (content := thumbnail(path, THUMBNAIL_PIXELS))):
            raise UnknownItemError(f"There is no image for the id {id[:200]!r}.")
        return Response(content, media_type="image/jpeg")

    @app.get("/", include_in_schema=False)
    def front_page() -> HTMLResponse:
        return HTMLResponse((files(__package__) / "page.html").read_bytes())

    return app


async def _read_json_body(request: Request) -> bytes:
    # Without this media type, a browser would send another site's request with no preflight.
    if not request.headers.get("content-type", "").partition(";")[0].strip().endswith("json"):
        raise QueryError("The body must be a JSON object, with Content-Type: application/json.")
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            return await request.body()
    # uvicorn cancels the request at the shutdown timeout, and would log that with a traceback.
    except TimeoutError, ClientDisconnect, asyncio.CancelledError:
        detail = f"The body did not arrive within {BODY_TIMEOUT_SECONDS} s, or before shutdown."
        raise HTTPException(408, detail, {"Connection": "close"}) from None


def _run_query(recommender: RegisteredRecommender, query: RecommendRequest) -> Response:
    arguments = asdict(query)
    if query.image is not None:
        arguments["image"] = from_base64(query.image)  # a client may never name a file
    return Response(encode(recommender.recommend(**arguments)), media_type="application/json")


def _build_error_response(_: Request, error: Exception) -> JSONResponse:
    """FastAPI's own answer would repeat the whole input."""
    cause = str(error)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        cause = f"{first['loc'][-1]}: {first['msg']}."
    status = 404 if isinstance(error, UnknownItemError) else 422
    return JSONResponse({"detail": cause.encode(errors="replace").decode()}, status)
