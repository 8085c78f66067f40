"""Citation, license and download URLs of each public dataset."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Source:
    """A public dataset's citation, license and download URLs."""

    citation: str
    licence: str
    urls: dict[str, str] = field(repr=False)  # cache file name -> URL
    sha256: dict[str, str] = field(default_factory=dict, repr=False)
    download_pages: tuple[str, ...] = field(default=(), repr=False)  # for a browser, if `urls` fail


M4_SEASONAL_PERIODS = {"yearly": 1, "quarterly": 4, "monthly": 12, "weekly": 1, "daily": 1, "hourly": 24}
ETT_NAMES = ("ETTh1", "ETTh2", "ETTm1", "ETTm2")
ISRUC_SUBJECTS = range(1, 11)

_UCI = "https://archive.ics.uci.edu/static/public"
_UPF = "https://www.upf.edu/documents/229517819/234490509"
_ISRUC = "https://dataset.isr.uc.pt/ISRUC_Sleep"
_ISRUC_SIGNALS = f"{_ISRUC}/ExtractedChannels/subgroupIII-Extractedchannels"
_GITHUB = "https://raw.githubusercontent.com"
_M4 = f"{_GITHUB}/Mcompetitions/M4-methods/master/Dataset"

SOURCES = {
    "har": Source(
        "Anguita, Ghio, Oneto, Parra and Reyes-Ortiz (2013). A public domain dataset for human activity "
        "recognition using smartphones. ESANN.",
        "The archive's README forbids commercial use; the UCI repository lists CC BY 4.0.",
        {"har.zip": f"{_UCI}/240/human+activity+recognition+using+smartphones.zip"},
        {"har.zip": "c00b803081a5c797cd5e4b83700a9810b38d53d9d84e01917e090e1fdbc81031"},
    ),
    "epilepsy": Source(
        "Andrzejak, Lehnertz, Mormann, Rieke, David and Elger (2001). Indications of nonlinear deterministic "
        "and finite-dimensional structures in time series of brain electrical activity. Physical "
        "Review E 64.",
        "For research and education only; see https://www.upf.edu/web/ntsa/downloads.",
        {
            "S.zip": f"{_UPF}/S.zip/7647d3f7-c6bb-6d72-57f7-8f12972896a6",
            "F.zip": f"{_UPF}/F.zip/8219dcdd-d184-0474-e0e9-1ccbba43aaee",
            "N.zip": f"{_UPF}/N.zip/d4f08e2d-3b27-1a6a-20fe-96dcf644902b",
            "O.zip": f"{_UPF}/O.zip/f324f98f-1ade-e912-b89d-e313ac362b6a",
            "Z.zip": f"{_UPF}/Z.zip/9c4a0084-c0d6-3cf6-fe48-8a8767713e67",
        },
    ),
    "isruc": Source(
        "Khalighi, Sousa, Santos and Nunes (2016). ISRUC-Sleep: a comprehensive public dataset for sleep "
        "researchers. Computer Methods and Programs in Biomedicine 124.",
        "No standard licence; see https://sleeptight.isr.uc.pt.",
        {f"{subject}.rar": f"{_ISRUC}/subgroupIII/{subject}.rar" for subject in ISRUC_SUBJECTS}
        | {f"subject{subject}.mat": f"{_ISRUC_SIGNALS}/subject{subject}.mat" for subject in ISRUC_SUBJECTS},
        download_pages=(
            "https://sleeptight.isr.uc.pt/?page_id=48",
            "https://sleeptight.isr.uc.pt/?page_id=76",
        ),
    ),
    "pm25": Source(
        "Zhang, Guo, Dong, He, Xu and Chen (2017). Cautionary tales on air-quality improvement in Beijing. "
        "Proceedings of the Royal Society A 473.",
        "CC BY 4.0",
        {"pm25.zip": f"{_UCI}/501/beijing+multi+site+air+quality+data.zip"},
        {"pm25.zip": "b04da438b2f331ac0ffd45aebdfec0d20d2367feb5f6948c4b1f7ce1191e33c4"},
    ),
    "ett": Source(
        "Zhou, Zhang, Peng, Zhang, Li, Xiong and Zhang (2021). Informer: beyond efficient transformer for "
        "long sequence time-series forecasting. AAAI.",
        "CC BY-ND 4.0",
        {f"{name}.csv": f"{_GITHUB}/zhouhaoyi/ETDataset/main/ETT-small/{name}.csv" for name in ETT_NAMES},
    ),
    "weather": Source(
        "Max Planck Institute for Biogeochemistry, Jena. Records of the roof weather station, 2020.",
        "CC BY 4.0",
        {
            name: f"https://www.bgc-jena.mpg.de/wetter/data/{name}"
            for name in ("mpi_roof_2020a.zip", "mpi_roof_2020b.zip")
        },
    ),
    "electricity": Source(
        "Trindade (2015). ElectricityLoadDiagrams20112014. UCI Machine Learning Repository. Hourly version "
        "by Lai, Chang, Yang and Liu (2018). Modeling long- and short-term temporal patterns with deep "
        "neural networks. SIGIR.",
        "CC BY 4.0 for the original records; the hourly version states no licence.",
        {
            "electricity.txt.gz": f"{_GITHUB}/laiguokun/multivariate-time-series-data/master/electricity/"
            "electricity.txt.gz"
        },
    ),
    "m4": Source(
        "Makridakis, Spiliotis and Assimakopoulos (2020). The M4 Competition: 100,000 time series and 61 "
        "forecasting methods. International Journal of Forecasting 36.",
        "No standard licence; see https://github.com/Mcompetitions/M4-methods.",
        {
            f"{name}-{split}.csv": f"{_M4}/{split.title()}/{name}-{split}.csv"
            for name in map(str.title, M4_SEASONAL_PERIODS)
            for split in ("train", "test")
        },
    ),
}
