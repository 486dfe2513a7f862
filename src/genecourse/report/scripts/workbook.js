// A minimal XLSX writer. Strings are typed as text, so Excel keeps an id such as MARCH1 or =A1.

const SCHEMA_ROOT = "http://schemas.openxmlformats.org";
const SPREADSHEET_SCHEMA = `${SCHEMA_ROOT}/spreadsheetml/2006/main`;
const RELATIONSHIP_SCHEMA = `${SCHEMA_ROOT}/officeDocument/2006/relationships`;
const CONTENT_TYPE_PREFIX = "application/vnd.openxmlformats-officedocument.spreadsheetml";
const ZIP_VERSION = 20;
const ZIP_DEFLATE_METHOD = 8;
const ZIP_DOS_DATE = 33; // 1980-01-01, the earliest date.

/** Return a promise of an XLSX Blob. `sheets` maps each sheet's name to its rows. */
export function buildWorkbook(sheets) {
  const formatPerSheet = (formatSheet) =>
    Object.keys(sheets)
      .map((name, index) => formatSheet(index + 1, name))
      .join("");
  const formatRelationship = (id, type, target) =>
    `<Relationship Id="r${id}" Type="${RELATIONSHIP_SCHEMA}/${type}" Target="${target}"/>`;
  const wrapRelationships = (xml) =>
    `<Relationships xmlns="${SCHEMA_ROOT}/package/2006/relationships">${xml}</Relationships>`;
  const formatOverride = (partName, type) =>
    `<Override PartName="/xl/${partName}.xml" ContentType="${CONTENT_TYPE_PREFIX}.${type}+xml"/>`;
  const files = {
    "[Content_Types].xml": [
      `<Types xmlns="${SCHEMA_ROOT}/package/2006/content-types">`,
      '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>',
      formatOverride("workbook", "sheet.main"),
      formatPerSheet((id) => formatOverride(`worksheets/sheet${id}`, "worksheet")),
      "</Types>",
    ].join(""),
    "_rels/.rels": wrapRelationships(formatRelationship(1, "officeDocument", "xl/workbook.xml")),
    "xl/_rels/workbook.xml.rels": wrapRelationships(
      formatPerSheet((id) => formatRelationship(id, "worksheet", `worksheets/sheet${id}.xml`)),
    ),
    "xl/workbook.xml": [
      `<workbook xmlns="${SPREADSHEET_SCHEMA}" xmlns:r="${RELATIONSHIP_SCHEMA}"><sheets>`,
      formatPerSheet((id, name) => `<sheet name="${name}" sheetId="${id}" r:id="r${id}"/>`),
      "</sheets></workbook>",
    ].join(""),
  };
  Object.values(sheets).forEach((rows, index) => {
    const xml = rows.map((row) => `<row>${row.map(formatCellXml).join("")}</row>`).join("");
    files[`xl/worksheets/sheet${index + 1}.xml`] =
      `<worksheet xmlns="${SPREADSHEET_SCHEMA}"><sheetData>${xml}</sheetData></worksheet>`;
  });
  return buildZipArchive(files);
}

function formatCellXml(cell) {
  if (typeof cell === "number") return `<c><v>${cell}</v></c>`;
  if (!cell) return "<c/>";
  const text = cell
    .replace(/[^\t\n\r\x20-\ufffd]/g, " ")
    .replace(/_(?=x[\da-f]{4}_)/gi, "_x005F_") // Excel would decode _x0041_ as "A".
    .replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
  return `<c t="inlineStr"><is><t xml:space="preserve">${text}</t></is></c>`;
}

/**
 * Build a ZIP archive from a map of file names to text. Each entry is taken from a gzip stream,
 * which consists of a 10-byte header, the deflated data, its CRC-32 and its uncompressed size.
 */
async function buildZipArchive(files) {
  const packUint16 = (...values) => Uint16Array.from(values);
  const packUint32 = (...values) => Uint32Array.from(values);
  const entries = [];
  const centralDirectory = [];
  for (const [name, text] of Object.entries(files)) {
    const stream = new Response(text).body.pipeThrough(new CompressionStream("gzip"));
    const gzip = await new Response(stream).arrayBuffer();
    const deflated = gzip.slice(10, -8);
    const [checksum, size] = new Uint32Array(gzip.slice(-8));
    const header = [
      packUint16(ZIP_VERSION, 0, ZIP_DEFLATE_METHOD, 0, ZIP_DOS_DATE),
      packUint32(checksum, deflated.byteLength, size),
      packUint16(name.length, 0),
    ];
    const offset = new Blob(entries).size;
    centralDirectory.push("PK\x01\x02", packUint16(ZIP_VERSION), ...header);
    centralDirectory.push(packUint16(0, 0, 0), packUint32(0, offset), name);
    entries.push("PK\x03\x04", ...header, name, deflated);
  }
  const fileCount = Object.keys(files).length;
  const endRecord = [
    "PK\x05\x06",
    packUint16(0, 0, fileCount, fileCount),
    packUint32(new Blob(centralDirectory).size, new Blob(entries).size),
    packUint16(0),
  ];
  return new Blob([...entries, ...centralDirectory, ...endRecord]);
}
