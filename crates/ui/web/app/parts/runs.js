// Finding the run that an address names, and choosing another.

import { html } from "app/html.js";
import { Card, Choice } from "app/parts/basics.js";
import { go, link } from "app/route.js";

/** @import { Catalog, ListedRun } from "app/data/types.js" */

/**
 * A run's name can change as its files arrive. A folder's name stands for its only run.
 * @param {Catalog} catalog
 * @param {string | null | undefined} wanted
 */
export function runCalled({ runs }, wanted) {
  const inFolder = runs.filter(({ folder }) => folder === wanted);
  return (
    runs.find(({ name }) => name === wanted) ??
    runs.find(({ former_names: names }) => names.some((name) => name === wanted)) ??
    (inFolder.length === 1 ? inFolder[0] : undefined)
  );
}

/** @param {{catalog: Catalog, run: ListedRun}} props */
export function RunChoice({ catalog, run }) {
  const folders = Map.groupBy(catalog.runs, ({ folder }) => folder);
  const windows = folders.get(run.folder) ?? [];
  /** @param {string} title */
  const withoutFolder = (title) =>
    title.startsWith(`${run.folder}/`) ? title.slice(run.folder.length + 1) : title;
  return html`
    <${Choice}
      name="Run"
      value=${run.folder}
      options=${[...folders].map(([folder, runs]) => [folder, runs.length > 1 ? folder : runs[0].title])}
      onChange=${(/** @type {string} */ folder) => go({ run: folders.get(folder)?.find((one) => one.leads_folder)?.name })}
    />
    ${
      windows.length > 1 &&
      html`<${Choice}
        name="Window"
        value=${run.name}
        options=${windows.map(({ name, title }) => [name, withoutFolder(title)])}
        onChange=${(/** @type {string} */ name) => go({ run: name })}
      />`
    }
  `;
}

/**
 * Offers the runs that there are, and first those in a folder of that name.
 * @param {{catalog: Catalog, asked: string, linkTo?: (name: string) => string}} props
 */
export function NoSuchRun({ catalog, asked, linkTo = (run) => link({ run }) }) {
  /** @param {ListedRun} run */
  const isAlike = ({ folder }) => Number(asked === folder || asked.startsWith(`${folder}/`));
  const runs = catalog.runs.toSorted((a, b) => isAlike(b) - isAlike(a));
  return html`<${Card} title="There is no run named ${asked}">
    <p class="faint">Its files may have moved, or it may have been renamed. These are the runs:</p>
    <ul class="notes">
      ${runs.map(({ name, title }) => html`<li><a href=${linkTo(name)}>${title}</a></li>`)}
    </ul>
  <//>`;
}
